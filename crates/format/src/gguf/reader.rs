//! Parses one GGUF file.

use super::{MAGIC, MAX_DIMENSIONS, MAX_NESTING, alignment, tag};
use crate::{
    Array, Bytes, Metadata, Problem, Tensor, TensorType, Value,
    error::excerpt,
    layout::{self, Entry, MAX_HEADER_BYTES, MAX_TENSORS},
    zero_tail::is_blank,
};

const MAX_KEYS: u64 = 1 << 20;
/// In one list, as in the largest vocabulary. Read, each takes five times the least that it has in the file.
const MAX_STRINGS: u64 = 1 << 24;

/// The metadata and tensors of a file that starts with the magic, or is a part of it.
pub(super) fn read(file: &Bytes) -> Result<(Metadata, Vec<Tensor>), Problem> {
    let mut reader = Reader { file, position: 0 };
    let parsed = reader.contents(file);
    let rest = &file[reader.position..];
    // Zeros in a header parse as empty keys, repeated names and the like. Report the cause instead.
    let (metadata, tensors) = parsed.map_err(|problem| match problem {
        Problem::Truncated { .. } => problem,
        _ if is_blank(rest) => Problem::ZeroTail,
        _ => problem,
    })?;
    if tensors.is_empty() && rest.len() as u64 >= alignment(&metadata)? && is_blank(rest) {
        return Err(Problem::ZeroTail);
    }
    // The header has been copied out.
    file.release(0..reader.position);
    Ok((metadata, tensors))
}

struct Reader<'a> {
    file: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    fn contents(&mut self, file: &Bytes) -> Result<(Metadata, Vec<Tensor>), Problem> {
        self.take(MAGIC.len() as u64)?;
        match self.u32()? {
            2 | 3 => {}
            version if (1..=3).contains(&version.swap_bytes()) => return Err(Problem::BigEndian),
            version => return Err(Problem::GgufVersion(version)),
        }
        let tensor_count = self.count("tensors", MAX_TENSORS)?;
        let key_count = self.count("metadata keys", MAX_KEYS)?;

        let mut metadata = Metadata::new();
        for _ in 0..key_count {
            let key = self.string()?;
            if key.is_empty() {
                return Err(Problem::Malformed("a metadata key is empty".to_owned()));
            }
            if key.ends_with('\0') && is_blank(&self.file[self.position..]) {
                return Err(Problem::ZeroTail);
            }
            if metadata.get(&key).is_some() {
                return Err(Problem::DuplicateKey(excerpt(&key)));
            }
            metadata.insert(key, self.value()?);
        }

        let alignment = alignment(&metadata)?;
        let entries = (0..tensor_count).map(|_| self.entry(alignment)).collect::<Result<Vec<_>, _>>()?;
        let data_start = (self.position as u64).next_multiple_of(alignment);
        let ranges = layout::locate(&entries, data_start, file.len())?;
        Ok((metadata, layout::tensors(file, entries, ranges)))
    }

    fn entry(&mut self, alignment: u64) -> Result<Entry, Problem> {
        let name = self.string()?;
        if name.is_empty() {
            return Err(Problem::Malformed("a tensor has no name".to_owned()));
        }
        let rank = self.u32()? as usize;
        if rank > MAX_DIMENSIONS {
            let name = excerpt(&name);
            return Err(Problem::Malformed(format!("tensor {name:?} has {rank} dimensions, and GGUF allows 4")));
        }
        // The file lists the innermost dimension first.
        let mut shape = vec![0; rank];
        for dim in shape.iter_mut().rev() {
            *dim = self.u64()?.try_into().map_err(|_| Problem::SizeOverflow { tensor: excerpt(&name) })?;
        }
        let id = self.u32()?;
        let ty = TensorType::from_id(id).ok_or_else(|| Problem::UnknownTensorType {
            tensor: excerpt(&name),
            ty: TensorType::withdrawn_name(id).map_or_else(|| id.to_string(), str::to_owned),
        })?;
        let offset = self.u64()?;
        if !offset.is_multiple_of(alignment) {
            return Err(Problem::Misaligned { tensor: excerpt(&name), offset, alignment });
        }
        Ok(Entry { name, ty, shape, offset })
    }

    fn value(&mut self) -> Result<Value, Problem> {
        Ok(match self.u32()? {
            tag::U8 => u8::from_le_bytes(self.fixed()?).into(),
            tag::I8 => i8::from_le_bytes(self.fixed()?).into(),
            tag::U16 => u16::from_le_bytes(self.fixed()?).into(),
            tag::I16 => i16::from_le_bytes(self.fixed()?).into(),
            tag::U32 => u32::from_le_bytes(self.fixed()?).into(),
            tag::I32 => i32::from_le_bytes(self.fixed()?).into(),
            tag::U64 => u64::from_le_bytes(self.fixed()?).into(),
            tag::I64 => i64::from_le_bytes(self.fixed()?).into(),
            tag::F32 => f32::from_le_bytes(self.fixed()?).into(),
            tag::F64 => f64::from_le_bytes(self.fixed()?).into(),
            tag::BOOL => (self.fixed()? != [0]).into(),
            tag::STRING => self.string()?.into(),
            tag::ARRAY => self.array(1)?.into(),
            unknown => return Err(unknown_value_type(unknown)),
        })
    }

    /// Lists grow as their elements are read, so a count alone allocates nothing.
    fn array(&mut self, depth: usize) -> Result<Array, Problem> {
        if depth > MAX_NESTING {
            return Err(Problem::NestedTooDeep { limit: MAX_NESTING });
        }
        let element = self.u32()?;
        let most = if element == tag::STRING { MAX_STRINGS } else { MAX_HEADER_BYTES / 8 };
        let count = self.count("elements in an array", most)?;
        Ok(match element {
            tag::U8 => Array::U8(self.numbers(count, u8::from_le_bytes)?),
            tag::I8 => Array::I8(self.numbers(count, i8::from_le_bytes)?),
            tag::U16 => Array::U16(self.numbers(count, u16::from_le_bytes)?),
            tag::I16 => Array::I16(self.numbers(count, i16::from_le_bytes)?),
            tag::U32 => Array::U32(self.numbers(count, u32::from_le_bytes)?),
            tag::I32 => Array::I32(self.numbers(count, i32::from_le_bytes)?),
            tag::U64 => Array::U64(self.numbers(count, u64::from_le_bytes)?),
            tag::I64 => Array::I64(self.numbers(count, i64::from_le_bytes)?),
            tag::F32 => Array::F32(self.numbers(count, f32::from_le_bytes)?),
            tag::F64 => Array::F64(self.numbers(count, f64::from_le_bytes)?),
            tag::BOOL => Array::Bool(self.numbers(count, |[byte]| byte != 0)?),
            tag::STRING => Array::from_byte_strings(&(0..count).map(|_| self.bytes()).collect::<Result<Vec<_>, _>>()?),
            tag::ARRAY => Array::Array((0..count).map(|_| self.array(depth + 1)).collect::<Result<_, _>>()?),
            unknown => return Err(unknown_value_type(unknown)),
        })
    }

    fn numbers<T, const N: usize>(&mut self, count: u64, parse: impl Fn([u8; N]) -> T) -> Result<Vec<T>, Problem> {
        Ok(self.take(count * N as u64)?.as_chunks().0.iter().copied().map(parse).collect())
    }

    fn string(&mut self) -> Result<String, Problem> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    fn bytes(&mut self) -> Result<&'a [u8], Problem> {
        let len = self.count("bytes in a string", MAX_HEADER_BYTES)?;
        self.take(len)
    }

    fn count(&mut self, what: &'static str, limit: u64) -> Result<u64, Problem> {
        let count = self.u64()?;
        if count > limit { Err(Problem::ImpossibleCount { what, count, limit }) } else { Ok(count) }
    }

    fn u32(&mut self) -> Result<u32, Problem> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Problem> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64)?);
        Ok(bytes)
    }

    /// `len` is a constant or comes from [`count`](Self::count), so the sum cannot overflow.
    fn take(&mut self, len: u64) -> Result<&'a [u8], Problem> {
        let (size, needed) = (self.file.len() as u64, self.position as u64 + len);
        if needed > size {
            return Err(Problem::Truncated { size, needed });
        }
        if needed > MAX_HEADER_BYTES {
            return Err(Problem::ImpossibleCount { what: "bytes", count: needed, limit: MAX_HEADER_BYTES });
        }
        let bytes = &self.file[self.position..needed as usize];
        self.position = needed as usize;
        Ok(bytes)
    }
}

fn unknown_value_type(id: u32) -> Problem {
    Problem::Malformed(format!("a metadata value has the unknown type {id}"))
}
