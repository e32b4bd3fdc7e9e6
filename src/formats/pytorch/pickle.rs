//! Reads a pickle as inert data. A class or function is only a name, and a call is only a record
//! of what would be called, so nothing in the file runs.

use super::machine::Machine;
use crate::formats::damaged;
use crate::{Error, Result, limits};

const MOST_INSTRUCTIONS: usize = 1 << 24;
const MOST_OBJECTS: usize = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Pickled<'a> {
    #[default]
    None,
    /// A flag, a float, a huge integer: nothing that locates a tensor.
    Other,
    Integer(i64),
    /// A string or bytes.
    Text(&'a [u8]),
    /// An index into [`Pickle::objects`].
    Object(usize),
}

/// A container, a name, or the result of a call, which may be filled like a container.
#[derive(Debug, Default)]
pub(super) struct Object<'a> {
    pub origin: PickleOrigin<'a>,
    /// Of a tuple, list or set.
    pub items: Vec<Pickled<'a>>,
    /// Of a dictionary.
    pub entries: Vec<(Pickled<'a>, Pickled<'a>)>,
    /// What `__setstate__` would get.
    pub state: Pickled<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum PickleOrigin<'a> {
    #[default]
    Literal,
    /// A class or function: its module, and its name there.
    Name(&'a [u8], &'a [u8]),
    /// A callable and the tuple of its arguments.
    Call(Pickled<'a>, Pickled<'a>),
    /// A reference to something outside the pickle.
    Persistent(Pickled<'a>),
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Pickled<'a>,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle, and leaves `input` just after it.
    pub fn read(input: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine::new(input);
        for _ in 0..MOST_INSTRUCTIONS {
            let code =
                machine.take(1).ok_or_else(|| damaged("PyTorch", "its pickle has no end"))?[0];
            let broken = || damaged("PyTorch", format_args!("bad pickle instruction {code:#04x}"));
            if code == b'.' {
                *input = machine.input;
                return Ok(Self {
                    root: machine.stack.pop().ok_or_else(broken)?,
                    objects: machine.objects,
                });
            }
            machine.step(code).ok_or_else(broken)?;
            limits::check(
                "the number of objects in the pickle",
                MOST_OBJECTS,
                machine.objects.len(),
            )?;
        }
        let (what, limit) = ("the number of pickle instructions".into(), MOST_INSTRUCTIONS as u64);
        Err(Error::TooLarge { what, limit, actual: limit + 1 })
    }

    pub fn object(&self, value: Pickled) -> Option<&Object<'a>> {
        match value {
            Pickled::Object(index) => self.objects.get(index),
            _ => None,
        }
    }

    pub fn items(&self, value: Pickled) -> &[Pickled<'a>] {
        self.object(value).map_or(&[], |object| &object.items)
    }

    pub fn entries(&self, value: Pickled) -> &[(Pickled<'a>, Pickled<'a>)] {
        self.object(value).map_or(&[], |object| &object.entries)
    }

    /// The entries of a dictionary, also as Python 2 wrote an ordered one.
    pub fn pairs(&self, dictionary: Pickled) -> impl Iterator<Item = (Pickled<'a>, Pickled<'a>)> {
        let pairs = self.items(self.list_of_pairs(dictionary)).iter();
        let pairs = pairs.map_while(|&pair| match *self.items(pair) {
            [key, value] => Some((key, value)),
            _ => None,
        });
        self.entries(dictionary).iter().copied().chain(pairs)
    }

    /// Python 2 wrote an ordered dictionary as a call on a list of pairs.
    pub fn list_of_pairs(&self, dictionary: Pickled) -> Pickled<'a> {
        match self.call(dictionary) {
            Some((b"OrderedDict", &[pairs])) => pairs,
            _ => Pickled::None,
        }
    }

    /// A dictionary's value for a text key. It takes a pass over the entries.
    pub fn get(&self, dictionary: Pickled, key: &str) -> Option<Pickled<'a>> {
        let key = Pickled::Text(key.as_bytes());
        self.entries(dictionary).iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    /// The name of a class or function.
    pub fn name(&self, value: Pickled) -> Option<&'a [u8]> {
        Some(self.module_and_name(value)?.1)
    }

    /// The module and the name of an instance's class.
    pub fn class(&self, instance: Pickled) -> Option<(&'a [u8], &'a [u8])> {
        let PickleOrigin::Call(callable, arguments) = self.object(instance)?.origin else {
            return None;
        };
        match self.module_and_name(callable)? {
            // Protocol 1 makes an instance through this function.
            (_, b"_reconstructor") => self.module_and_name(*self.items(arguments).first()?),
            class => Some(class),
        }
    }

    fn module_and_name(&self, value: Pickled) -> Option<(&'a [u8], &'a [u8])> {
        let named = match self.object(value)?.origin {
            // The legacy format wraps a module's class as `("module", class, file, source)`.
            PickleOrigin::Persistent(reference) => *self.items(reference).get(1)?,
            _ => value,
        };
        match self.object(named)?.origin {
            PickleOrigin::Name(module, name) => Some((module, name)),
            _ => None,
        }
    }

    /// The name of what would be called, and its arguments.
    pub fn call(&self, value: Pickled) -> Option<(&'a [u8], &[Pickled<'a>])> {
        match self.object(value)?.origin {
            PickleOrigin::Call(callable, arguments) => {
                Some((self.name(callable)?, self.items(arguments)))
            }
            _ => None,
        }
    }
}
