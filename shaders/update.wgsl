// One step of SGD or Adam on a run of parameters, unless finite_check.wgsl ruled it out. The fifth and
// sixth of `scalars` are the learning rate, and that times the weight decay.
{% include "parts/functions.wgsl" %}
{% include "parts/elements.wgsl" %}

fn visit(row: u32, step: u32, column: u32) {
    if finite_check[0] == 0u {
        return;
    }
    let own = call.parameters.offset + column;
    let index = call.gradient.offset + column;
    let rate = call.rate_factor * bitcast<f32>(scalars[4]);
    let derivative = gradient[index]{% if clipped %} * min(1.0, call.clip / (sqrt(totals[1]) + 1e-6)){% endif %};
{% if second_moment is defined %}
    let mean = first_moment[index] + (1.0 - call.beta1) * (derivative - first_moment[index]);
    let mean_square = call.beta2 * second_moment[index] + (1.0 - call.beta2) * derivative * derivative;
    first_moment[index] = mean;
    second_moment[index] = mean_square;
    let updates = f32(finite_check[1]);
    let spread = sqrt(mean_square / -expm1(updates * call.log_beta2)) + call.epsilon;
    let change = mean / (-expm1(updates * call.log_beta1) * spread);
    parameters[own] = parameters[own] * (1.0 - call.rate_factor * bitcast<f32>(scalars[5])) - rate * change;
{% else %}
    let velocity = call.momentum * first_moment[index] + derivative;
    first_moment[index] = velocity;
    parameters[own] -= rate * velocity;
{% endif %}
}
