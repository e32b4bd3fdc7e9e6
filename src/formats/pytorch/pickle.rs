//! Reads a pickle as inert data. A class or function is only a name, and a call is only a record
//! of what would be called, so nothing in the file runs.

use std::collections::HashMap;

use crate::formats::damaged;
use crate::{Error, Result, limits};

const MOST_INSTRUCTIONS: usize = 1 << 24;
const MOST_OBJECTS: usize = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Value<'a> {
    /// `None`, a float, a huge integer: nothing that locates a tensor.
    #[default]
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
    pub origin: Origin<'a>,
    /// Of a tuple, list or set.
    pub items: Vec<Value<'a>>,
    /// Of a dictionary.
    pub entries: Vec<(Value<'a>, Value<'a>)>,
    /// What `__setstate__` would get.
    pub state: Value<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Origin<'a> {
    #[default]
    Literal,
    /// A class or function, without its module.
    Name(&'a [u8]),
    /// A callable and the tuple of its arguments.
    Call(Value<'a>, Value<'a>),
    /// A reference to something outside the pickle.
    Persistent(Value<'a>),
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Value<'a>,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle, and leaves `input` just after it.
    pub fn read(input: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine { input, ..Machine::default() };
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

    pub fn object(&self, value: Value) -> Option<&Object<'a>> {
        match value {
            Value::Object(index) => self.objects.get(index),
            _ => None,
        }
    }

    pub fn items(&self, value: Value) -> &[Value<'a>] {
        self.object(value).map_or(&[], |object| &object.items)
    }

    pub fn entries(&self, value: Value) -> &[(Value<'a>, Value<'a>)] {
        self.object(value).map_or(&[], |object| &object.entries)
    }

    /// A dictionary's value for a text key.
    pub fn get(&self, dictionary: Value, key: &str) -> Option<Value<'a>> {
        let key = Value::Text(key.as_bytes());
        self.entries(dictionary).iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    /// The name of a class or function.
    pub fn name(&self, value: Value) -> Option<&'a [u8]> {
        match self.object(value)?.origin {
            Origin::Name(name) => Some(name),
            // The legacy format wraps a module's class as `("module", class, file, source)`.
            Origin::Persistent(reference) => {
                match self.object(*self.items(reference).get(1)?)?.origin {
                    Origin::Name(name) => Some(name),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The name of what would be called, and its arguments.
    pub fn call(&self, value: Value) -> Option<(&'a [u8], &[Value<'a>])> {
        match self.object(value)?.origin {
            Origin::Call(callable, arguments) => {
                Some((self.name(callable)?, self.items(arguments)))
            }
            _ => None,
        }
    }
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<u64, Value<'a>>,
    objects: Vec<Object<'a>>,
}

impl<'a> Machine<'a> {
    /// Obeys one instruction of protocols 1 to 5, as Python's `pickletools` describes them.
    fn step(&mut self, code: u8) -> Option<()> {
        let value = match code {
            0x80 => return self.take(1).map(drop), // PROTO
            0x95 => return self.take(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'0' => return self.stack.pop().map(drop),
            b'1' => return self.since_mark().map(drop),
            b'2' => *self.stack.last()?,

            b'N' | 0x88 | 0x89 => Value::Other,
            b'G' => self.take(8).map(|_| Value::Other)?,
            b'K' => Value::Integer(self.unsigned(1)? as i64),
            b'M' => Value::Integer(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            b'I' | b'L' | b'F' => {
                let digits = str::from_utf8(self.line()?).ok()?.trim_end_matches('L');
                digits.parse().map_or(Value::Other, Value::Integer)
            }
            b'U' | b'C' | 0x8c => Value::Text(self.counted(1)?),
            b'T' | b'B' | b'X' => Value::Text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => Value::Text(self.counted(8)?),

            b')' | b']' | b'}' | 0x8f => self.add(Object::default()),
            b't' | b'l' | 0x91 => {
                let items = self.since_mark()?;
                self.add(Object { items, ..Object::default() })
            }
            0x85..=0x87 => {
                let items = self.pop_many(usize::from(code - 0x84))?;
                self.add(Object { items, ..Object::default() })
            }
            b'a' | b'e' | 0x90 => {
                let items = if code == b'a' { self.pop_many(1)? } else { self.since_mark()? };
                self.top()?.items.extend(items);
                return Some(());
            }
            b's' | b'u' => {
                let items = if code == b's' { self.pop_many(2)? } else { self.since_mark()? };
                let pairs = items.as_chunks().0.iter().map(|&[key, value]| (key, value));
                self.top()?.entries.extend(pairs);
                return Some(());
            }

            b'q' | b'r' | 0x94 => {
                let key = match code {
                    b'q' => self.unsigned(1)?,
                    b'r' => self.unsigned(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, *self.stack.last()?);
                return Some(());
            }
            b'h' | b'j' => {
                let key = self.unsigned(if code == b'h' { 1 } else { 4 })?;
                *self.memo.get(&key)?
            }

            b'c' => {
                let name = self.line().and_then(|_module| self.line())?;
                self.derive(Origin::Name(name))
            }
            0x93 => match self.pop_many(2)?[1] {
                Value::Text(name) => self.derive(Origin::Name(name)),
                _ => return None,
            },
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                self.derive(Origin::Call(parts[0], parts[1]))
            }
            // An instance of one of Python 2's old-style classes.
            b'o' => self.since_mark().map(|_| self.add(Object::default()))?,
            b'b' => {
                let state = self.stack.pop()?;
                self.top()?.state = state;
                return Some(());
            }
            b'Q' => {
                let reference = self.stack.pop()?;
                self.derive(Origin::Persistent(reference))
            }
            _ => return None,
        };
        self.stack.push(value);
        Some(())
    }

    fn add(&mut self, object: Object<'a>) -> Value<'a> {
        self.objects.push(object);
        Value::Object(self.objects.len() - 1)
    }

    fn derive(&mut self, origin: Origin<'a>) -> Value<'a> {
        self.add(Object { origin, ..Object::default() })
    }

    fn top(&mut self) -> Option<&mut Object<'a>> {
        match *self.stack.last()? {
            Value::Object(index) => self.objects.get_mut(index),
            _ => None,
        }
    }

    fn pop_many(&mut self, count: usize) -> Option<Vec<Value<'a>>> {
        Some(self.stack.drain(self.stack.len().checked_sub(count)?..).collect())
    }

    fn since_mark(&mut self) -> Option<Vec<Value<'a>>> {
        let mark = self.marks.pop()?;
        self.pop_many(self.stack.len().checked_sub(mark)?)
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.input.split_off(..count)
    }

    fn unsigned(&mut self, size: usize) -> Option<u64> {
        Some(self.take(size)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their count, which takes `size` bytes.
    fn counted(&mut self, size: usize) -> Option<&'a [u8]> {
        let count = self.unsigned(size)?;
        self.take(count.try_into().ok()?)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        let length = self.input.iter().position(|&byte| byte == b'\n')?;
        Some(&self.take(length + 1)?[..length])
    }
}

/// A little-endian two's complement integer of any length.
fn signed(bytes: &[u8]) -> Value<'static> {
    if bytes.len() > 8 {
        return Value::Other;
    }
    let sign = bytes.last().map_or(0, |&byte| i64::from(byte as i8) >> 7);
    Value::Integer(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)))
}
