{# What a term computes from earlier ones. Term `i` is `t_i`, and `function` names its activation. #}
{% macro value(term, function) -%}
{% set a, b, c = term.arguments %}
{%- if term.kind == "number" %}{{ term.number }}
{%- elif term.kind == "activate" %}{{ function }}(t_{{ a }})
{%- elif term.kind == "activate_backward" %}{{ function }}_derivative(t_{{ a }}) * t_{{ c }}
{%- elif term.kind == "select" %}select(t_{{ c }}, t_{{ b }}, t_{{ a }} > 0.0 && !is_nan(t_{{ a }}))
{%- elif term.kind in ["max", "min"] %}keep_nan(t_{{ a }}, keep_nan(t_{{ b }}, {{ term.kind }}(t_{{ a }}, t_{{ b }})))
{%- else %}t_{{ a }} {{ term.kind }} t_{{ b }}
{%- endif %}
{%- endmacro %}
