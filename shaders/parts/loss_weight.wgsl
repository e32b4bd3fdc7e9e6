// What multiplies the loss at a row and step. Where it is zero, the target may hold anything.
fn loss_weight(row: u32, step: u32) -> f32 {
    let scale = bitcast<f32>(scalars[call.scale_index]);
    return select(0.0, scale{% if step_weights is defined %} * step_weights[at(call.step_weights, row, step)]{% endif %}, is_valid(row, step));
}
