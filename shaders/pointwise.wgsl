// One expression of the lowering, for each position and column. Term `i` is `t_i`.
{% from "parts/activations.wgsl" import define %}
{% import "parts/terms.wgsl" as maths %}
{% include "parts/functions.wgsl" %}
{% include "parts/elements.wgsl" %}
{% for term in terms %}
{% if term.activation is defined %}
{{ define("activate_" ~ loop.index0, [term.activation]) }}
{% endif %}
{% endfor %}
{% if scalars is defined %}

{% include "parts/dropout.wgsl" %}
{% endif %}

fn visit(row: u32, step: u32, column: u32) {
{% for term in terms %}
{% set column = term.column ~ "u" ~ (" + column" if term.moves else "") if term.column is defined else "" %}
    let t_{{ loop.index0 }} =
{%- if term.kind == "read" %} {{ term.buffer }}[at(call.{{ term.buffer }}, row, step) + {{ column }}]
{%- elif term.kind == "dropout" %} dropout(call.first_layer + {{ term.layer }}u, row, call.first_step + step, {{ column }}, {{ term.rate }})
{%- else %} {{ maths.value(term, "activate_" ~ loop.index0) }}
{%- endif %};
{% endfor %}
    let valid = is_valid(row, step);
{% for store in stores %}
    {{ store.buffer }}[at(call.{{ store.buffer }}, row, step) + {{ store.column }}u + column] = select(0.0, t_{{ store.term }}, valid);
{% endfor %}
}
