//! Turns a kernel's description into WGSL.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use crate::{Activation, Error, Precision, Result};

macro_rules! sources {
    ($($path:literal),* $(,)?) => {
        [$((concat!($path, ".wgsl"), include_str!(concat!("../../shaders/", $path, ".wgsl")))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "copy",
    "ctc_gradient",
    "ctc_lattice",
    "elementwise",
    "embed",
    "embed_backward",
    "enter",
    "fence",
    "finite_check",
    "flags",
    "gather",
    "halve",
    "lengths",
    "loss",
    "matmul",
    "matmul_cooperative",
    "matvec",
    "normalize",
    "persistent",
    "pointwise",
    "probe",
    "ranks",
    "recurrent_mask",
    "reduce",
    "reduce_backward",
    "remask",
    "sample",
    "scatter",
    "sequence",
    "softmax",
    "step",
    "step_cooperative",
    "sum",
    "sum_features",
    "update",
    "parts/activations",
    "parts/compensated",
    "parts/cooperative",
    "parts/ctc",
    "parts/dropout",
    "parts/elements",
    "parts/epilogue",
    "parts/episodes",
    "parts/functions",
    "parts/hash",
    "parts/loss_weight",
    "parts/maths",
    "parts/packing",
    "parts/prelude",
    "parts/printed_activations",
    "parts/product",
    "parts/recurrence",
    "parts/resident",
    "parts/stepping",
    "parts/terms",
    "parts/vectors",
];

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    templates.set_syntax(syntax.expect("the delimiters are the default ones"));
    for &(name, source) in SOURCES {
        templates.add_template(name, source).expect("the tests render every template");
    }
    templates
});

/// The name of each kernel.
#[cfg(test)]
pub(crate) fn kernels() -> impl Iterator<Item = &'static str> {
    SOURCES
        .iter()
        .filter_map(|(file, _)| file.strip_suffix(".wgsl"))
        .filter(|name| !name.contains('/'))
}

/// All that a pipeline is compiled from. It fills the template and keys the pipeline cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shader {
    /// The file in `shaders/`, without its ending.
    pub name: &'static str,
    pub bindings: Vec<Binding>,
    /// The views at the start of the uniform `call`.
    pub views: Vec<&'static str>,
    /// The name and WGSL type of each scalar that follows them.
    pub arguments: Vec<(&'static str, &'static str)>,
    pub constants: Vec<(&'static str, Value)>,
}

/// A storage buffer as a kernel declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    pub name: &'static str,
    pub element: BufferElement,
    pub writable: bool,
}

/// What a kernel takes a buffer to be an array of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BufferElement {
    Float,
    U32,
    /// Four floats, for 16-byte loads.
    Vec4,
    /// Four f16 values in two `u32`.
    HalfVec4,
    /// The same for bf16.
    Bf16Vec4,
    /// Four int8 codes in one `u32`.
    Int8Vec4,
    /// One f16 value, which needs the device's `SHADER_F16`.
    Half,
    Atomic,
}

impl BufferElement {
    pub fn scalar_bytes(self) -> u64 {
        self.precision().bytes() as u64
    }

    /// The element for weights of this precision.
    pub fn of_weights(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::Vec4,
            Precision::F16 => Self::HalfVec4,
            Precision::Bf16 => Self::Bf16Vec4,
            Precision::Int8 => Self::Int8Vec4,
        }
    }

    pub fn precision(self) -> Precision {
        match self {
            Self::HalfVec4 | Self::Half => Precision::F16,
            Self::Bf16Vec4 => Precision::Bf16,
            Self::Int8Vec4 => Precision::Int8,
            Self::Float | Self::U32 | Self::Vec4 | Self::Atomic => Precision::F32,
        }
    }
}

impl Shader {
    pub fn source(&self) -> Result<String> {
        let bindings = self.bindings.iter().map(|binding| {
            let access = if binding.writable { "read_write" } else { "read" };
            let element = match binding.element {
                BufferElement::Float => "f32",
                BufferElement::U32 | BufferElement::Int8Vec4 => "u32",
                BufferElement::Vec4 => "vec4f",
                BufferElement::HalfVec4 | BufferElement::Bf16Vec4 => "vec2u",
                BufferElement::Half => "f16",
                BufferElement::Atomic => "atomic<u32>",
            };
            let precision = binding.element.precision().to_string();
            (binding.name, context! { name => binding.name, access, element, precision })
        });
        let arguments = self.arguments.iter().map(|&(name, scalar)| context! { name, scalar });
        let lists = [
            ("bindings", bindings.clone().map(|(_, binding)| binding).collect()),
            ("views", self.views.iter().copied().collect()),
            ("arguments", arguments.collect()),
        ];
        let values = Value::from_pairs(bindings.chain(lists).chain(self.constants.clone()));
        let render = |name: &str| TEMPLATES.get_template(name)?.render(values.clone());
        let both = || Ok(render("parts/prelude.wgsl")? + &render(&format!("{}.wgsl", self.name))?);
        let source = both().map_err(|error: minijinja::Error| Error::Gpu(format!("{error:#}")))?;
        Ok(without_unused(&source))
    }
}

/// Drops each paragraph that is one function or constant which no other paragraph names.
fn without_unused(source: &str) -> String {
    let paragraphs = source.split("\n\n").map(|it| it.trim_matches('\n'));
    let mut kept = Vec::from_iter(paragraphs.filter(|it| !it.is_empty()));
    // Callers come later, so they go first.
    for index in (0..kept.len()).rev() {
        if let Some(name) = sole_declaration(kept[index])
            && kept.iter().filter(|it| it.contains(name)).count() == 1
        {
            kept.remove(index);
        }
    }
    kept.join("\n\n") + "\n"
}

/// A constant's name, or a function's with its opening parenthesis.
fn sole_declaration(paragraph: &str) -> Option<&str> {
    let outermost = paragraph.lines().filter(|line| !line.starts_with([' ', '/']));
    match *Vec::from_iter(outermost) {
        [line] if line.ends_with(';') => line.strip_prefix("const ")?.split([' ', ':']).next(),
        [line, "}"] => line.strip_prefix("fn ")?.split_inclusive('(').next(),
        _ => None,
    }
}

/// An activation as `parts/activations.wgsl` takes it.
pub(crate) fn activation_value(activation: Activation) -> Value {
    let (kind, alpha, beta) = activation.parts();
    let parameters = alpha.into_iter().chain(beta).map(|value| format!(", {value:e}f"));
    context! { kind, parameters => String::from_iter(parameters) }
}
