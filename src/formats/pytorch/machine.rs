//! The stack machine that a pickle is a program for. It builds inert data, and calls nothing.

use std::collections::HashMap;

use super::pickle::{Object, PickleOrigin, Pickled};

#[derive(Default)]
pub(super) struct Machine<'a> {
    pub input: &'a [u8],
    pub stack: Vec<Pickled<'a>>,
    marks: Vec<usize>,
    memo: HashMap<u64, Pickled<'a>>,
    pub objects: Vec<Object<'a>>,
}

impl<'a> Machine<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, ..Self::default() }
    }

    /// Obeys one instruction of protocols 1 to 5, as Python's `pickletools` describes them.
    pub fn step(&mut self, code: u8) -> Option<()> {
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

            b'N' => Pickled::None,
            0x88 | 0x89 => Pickled::Other,
            b'G' => self.take(8).map(|_| Pickled::Other)?,
            b'K' => Pickled::Integer(self.unsigned(1)? as i64),
            b'M' => Pickled::Integer(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?),
            0x8a => signed(self.counted(1)?),
            0x8b => signed(self.counted(4)?),
            b'I' | b'L' | b'F' => {
                let digits = str::from_utf8(self.line()?).ok()?.trim_end_matches('L');
                digits.parse().map_or(Pickled::Other, Pickled::Integer)
            }
            b'U' | b'C' | 0x8c => Pickled::Text(self.counted(1)?),
            b'T' | b'B' | b'X' => Pickled::Text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => Pickled::Text(self.counted(8)?),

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
                let (module, name) = (self.line()?, self.line()?);
                self.derive(PickleOrigin::Name(module, name))
            }
            0x93 => match self.pop_many(2)?[..] {
                [Pickled::Text(module), Pickled::Text(name)] => {
                    self.derive(PickleOrigin::Name(module, name))
                }
                _ => return None,
            },
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                self.derive(PickleOrigin::Call(parts[0], parts[1]))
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
                self.derive(PickleOrigin::Persistent(reference))
            }
            _ => return None,
        };
        self.stack.push(value);
        Some(())
    }

    fn add(&mut self, object: Object<'a>) -> Pickled<'a> {
        self.objects.push(object);
        Pickled::Object(self.objects.len() - 1)
    }

    fn derive(&mut self, origin: PickleOrigin<'a>) -> Pickled<'a> {
        self.add(Object { origin, ..Object::default() })
    }

    fn top(&mut self) -> Option<&mut Object<'a>> {
        match *self.stack.last()? {
            Pickled::Object(index) => self.objects.get_mut(index),
            _ => None,
        }
    }

    fn pop_many(&mut self, count: usize) -> Option<Vec<Pickled<'a>>> {
        Some(self.stack.drain(self.stack.len().checked_sub(count)?..).collect())
    }

    fn since_mark(&mut self) -> Option<Vec<Pickled<'a>>> {
        let mark = self.marks.pop()?;
        self.pop_many(self.stack.len().checked_sub(mark)?)
    }

    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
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
fn signed(bytes: &[u8]) -> Pickled<'static> {
    if bytes.len() > 8 {
        return Pickled::Other;
    }
    let sign = bytes.last().map_or(0, |&byte| i64::from(byte as i8) >> 7);
    Pickled::Integer(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)))
}
