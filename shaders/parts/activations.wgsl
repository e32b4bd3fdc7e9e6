{# Defines `name(x)` and `name_derivative(x)`. `variants` has one activation, or one for each
   direction. Needs functions.wgsl. #}
{% macro define(name, variants) %}
{% for suffix, what in [["", "value"], ["_derivative", "derivative"]] %}

fn {{ name }}{{ suffix }}(x: f32) -> f32 {
{% for f in variants %}
    {% if not loop.last %}if z == 0u { {% endif %}return keep_nan(x, {{ what }}_of_{{ f.kind }}(x{{ f.parameters }}));{{ "" if loop.last else " }" }}
{% endfor %}
}
{% endfor %}
{% endmacro %}
