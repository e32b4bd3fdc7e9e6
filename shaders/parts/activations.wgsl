{# The pointwise activations and their derivatives, as expressions in `x`. Needs functions.wgsl. #}

{% macro value(f) -%}
{% if f.kind == "linear" %} x
{% elif f.kind == "tanh" %} safe_tanh(x)
{% elif f.kind == "relu" %} max(x, 0.0)
{% elif f.kind == "sigmoid" %} logistic(x)
{% elif f.kind == "affine" %} {{ f.alpha }} * x + {{ f.beta }}
{% elif f.kind == "leaky_relu" %} select({{ f.alpha }} * x, x, x > 0.0)
{% elif f.kind == "thresholded_relu" %} select(0.0, x, x > {{ f.alpha }})
{% elif f.kind == "scaled_tanh" %} {{ f.alpha }} * safe_tanh({{ f.beta }} * x)
{% elif f.kind == "hard_sigmoid" %} saturate({{ f.alpha }} * x + {{ f.beta }})
{% elif f.kind == "elu" %} select({{ f.alpha }} * expm1(x), x, x > 0.0)
{% elif f.kind == "softsign" %} x / (1.0 + abs(x))
{% elif f.kind == "softplus" %} softplus(x)
{% elif f.kind in ["gelu", "gelu_tanh", "silu", "mish"] %} {{ f.kind }}(x).value
{% elif f.kind == "selu" %} select(1.7580993 * expm1(x), 1.050701 * x, x > 0.0)
{% elif f.kind == "clip" %} min(max(x, {{ f.alpha }}), {{ f.beta }})
{% elif f.kind == "exp" %} exp_full_range(x)
{% elif f.kind == "log" %} log_full_range(x)
{% elif f.kind == "sqrt" %} sqrt_full_range(x)
{% elif f.kind == "abs" %} abs(x)
{% elif f.kind == "square" %} square(x)
{% elif f.kind == "reciprocal" %} reciprocal(x)
{% endif %}
{%- endmacro %}

{% macro derivative(f) -%}
{% if f.kind == "linear" %} 1.0
{% elif f.kind == "tanh" %} tanh_derivative(x)
{% elif f.kind == "relu" %} f32(x > 0.0)
{% elif f.kind == "sigmoid" %} logistic(x) * logistic(-x)
{% elif f.kind == "affine" %} {{ f.alpha }}
{% elif f.kind == "leaky_relu" %} select({{ f.alpha }}, 1.0, x > 0.0)
{% elif f.kind == "thresholded_relu" %} f32(x > {{ f.alpha }})
{% elif f.kind == "scaled_tanh" %} {{ f.alpha }} * ({{ f.beta }} * tanh_derivative({{ f.beta }} * x))
{% elif f.kind == "hard_sigmoid" %} {{ f.alpha }} * f32({{ f.alpha }} * x + {{ f.beta }} > 0.0 && {{ f.alpha }} * x + {{ f.beta }} < 1.0)
{% elif f.kind == "elu" %} select({{ f.alpha }} * decay(x), 1.0, x > 0.0)
{% elif f.kind == "softsign" %} 1.0 / square(1.0 + abs(x))
{% elif f.kind == "softplus" %} logistic(x)
{% elif f.kind in ["gelu", "gelu_tanh", "silu", "mish"] %} {{ f.kind }}(x).derivative
{% elif f.kind == "selu" %} select(1.7580993 * decay(x), 1.050701, x > 0.0)
{% elif f.kind == "clip" %} f32(x > {{ f.alpha }} && x < {{ f.beta }})
{% elif f.kind == "exp" %} exp_full_range(x)
{% elif f.kind == "log" %} reciprocal(x)
{% elif f.kind == "sqrt" %} 0.5 * reciprocal(sqrt_full_range(x))
{% elif f.kind == "abs" %} sign(x)
{% elif f.kind == "square" %} 2.0 * x
{% elif f.kind == "reciprocal" %} -square(reciprocal(x))
{% endif %}
{%- endmacro %}

{# Defines `name(x)` and `name_derivative(x)`. `variants` has one entry, or one for each
   direction. #}
{% macro define(name, variants) %}
{% for suffix, expression in [["", value], ["_derivative", derivative]] %}
fn {{ name }}{{ suffix }}(x: f32) -> f32 {
{% for f in variants %}
    {% if not loop.last %}if z == 0u { {% endif %}return keep_nan(x, {{ expression(f) | trim }});{{ "" if loop.last else " }" }}
{% endfor %}
}
{% endfor %}
{% endmacro %}
