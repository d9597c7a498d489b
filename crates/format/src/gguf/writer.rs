//! Writes GGUF version 3.

use std::{collections::HashSet, path::Path};

use super::{MAGIC, MAX_DIMENSIONS, alignment, tag};
use crate::{
    Array, Bytes, FormatError, Metadata, Partial, Problem, Staged, Tensor, TensorType, Value,
    error::{At, excerpt},
    tensor::byte_size,
};

/// Collects metadata and tensors, and writes them as one GGUF file.
#[derive(Debug)]
pub struct GgufWriter {
    metadata: Metadata,
    tensors: Vec<Tensor>,
}

impl GgufWriter {
    /// A file with this metadata, written as given. Its `general.alignment` is obeyed.
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, tensors: Vec::new() }
    }

    /// Appends a tensor, which [`write`](Self::write) checks.
    pub fn add_tensor(&mut self, tensor: Tensor) {
        self.tensors.push(tensor);
    }

    /// Appends a tensor whose bytes [`stage`](Self::stage) will be given. Until then they are zeros.
    pub fn announce(&mut self, name: &str, ty: TensorType, shape: &[usize]) {
        let len = byte_size(name, ty, shape).unwrap_or(0);
        self.add_tensor(Tensor {
            name: name.to_owned(),
            ty,
            shape: shape.to_vec(),
            data: Bytes::lazy(len, move || vec![0; len]),
        });
    }

    /// Writes the file under a temporary name and renames it, so `path` is replaced whole or left as it was.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), FormatError> {
        self.stage(path.as_ref(), |tensor| Ok::<_, FormatError>(tensor.data.clone()))?.publish()
    }

    /// The size that the file will have.
    pub fn file_bytes(&self) -> u64 {
        let alignment = alignment(&self.metadata).unwrap_or(1);
        let parts = self.tensors.iter().map(|tensor| tensor.data.len()).chain([self.header(alignment).len()]);
        parts.map(|bytes| (bytes as u64).next_multiple_of(alignment)).sum()
    }

    /// Writes the file under a temporary name, asking `produce` for each tensor's bytes in its turn.
    pub fn stage<E: From<FormatError>>(
        &self,
        path: &Path,
        mut produce: impl FnMut(&Tensor) -> Result<Bytes, E>,
    ) -> Result<Staged, E> {
        self.check_tensors().at(path)?;
        let alignment = alignment(&self.metadata).at(path)?;
        let mut out = Partial::beside(path)?;
        let mut append = |part: &[u8]| {
            let padding = (part.len() as u64).next_multiple_of(alignment) - part.len() as u64;
            out.append(part).and_then(|()| out.append(&vec![0; padding as usize]))
        };
        append(&self.header(alignment))?;
        for tensor in &self.tensors {
            let bytes = produce(tensor)?;
            if bytes.len() != tensor.data.len() {
                let (found, needed) = (bytes.len() as u64, tensor.data.len() as u64);
                return Err(Problem::SizeMismatch { tensor: excerpt(&tensor.name), found, needed }.at(path).into());
            }
            append(&bytes)?;
            bytes.release(0..bytes.len());
        }
        Ok(out.finish()?)
    }

    fn check_tensors(&self) -> Result<(), Problem> {
        let mut names = HashSet::new();
        for Tensor { name, ty, shape, data } in &self.tensors {
            let tensor = excerpt(name);
            if !names.insert(name) {
                return Err(Problem::DuplicateTensor(tensor));
            }
            if name.is_empty() || shape.len() > MAX_DIMENSIONS {
                return Err(Problem::Malformed(format!("tensor {tensor:?} needs a name and at most 4 dimensions")));
            }
            let (found, needed) = (data.len() as u64, byte_size(name, *ty, shape)? as u64);
            if found != needed {
                return Err(Problem::SizeMismatch { tensor, found, needed });
            }
        }
        Ok(())
    }

    pub(super) fn header(&self, alignment: u64) -> Vec<u8> {
        let mut out = Header(MAGIC.to_vec());
        out.u32(3);
        out.count(self.tensors.len());
        out.count(self.metadata.len());
        for (key, value) in self.metadata.iter() {
            out.string(key.as_bytes());
            out.value(value);
        }
        let mut offset = 0u64;
        for tensor in &self.tensors {
            out.string(tensor.name.as_bytes());
            out.u32(tensor.shape.len() as u32);
            tensor.shape.iter().rev().for_each(|&dim| out.count(dim));
            out.u32(tensor.ty.id());
            out.0.extend(offset.to_le_bytes());
            offset += (tensor.data.len() as u64).next_multiple_of(alignment);
        }
        out.0
    }
}

struct Header(Vec<u8>);

impl Header {
    fn value(&mut self, value: &Value) {
        match value {
            Value::U8(n) => self.scalar(tag::U8, &n.to_le_bytes()),
            Value::I8(n) => self.scalar(tag::I8, &n.to_le_bytes()),
            Value::U16(n) => self.scalar(tag::U16, &n.to_le_bytes()),
            Value::I16(n) => self.scalar(tag::I16, &n.to_le_bytes()),
            Value::U32(n) => self.scalar(tag::U32, &n.to_le_bytes()),
            Value::I32(n) => self.scalar(tag::I32, &n.to_le_bytes()),
            Value::U64(n) => self.scalar(tag::U64, &n.to_le_bytes()),
            Value::I64(n) => self.scalar(tag::I64, &n.to_le_bytes()),
            Value::F32(x) => self.scalar(tag::F32, &x.to_le_bytes()),
            Value::F64(x) => self.scalar(tag::F64, &x.to_le_bytes()),
            Value::Bool(flag) => self.scalar(tag::BOOL, &[u8::from(*flag)]),
            Value::String(text) => {
                self.u32(tag::STRING);
                self.string(text.as_bytes());
            }
            Value::Array(array) => {
                self.u32(tag::ARRAY);
                self.array(array);
            }
        }
    }

    fn array(&mut self, array: &Array) {
        match array {
            Array::U8(list) => self.numbers(tag::U8, list, u8::to_le_bytes),
            Array::I8(list) => self.numbers(tag::I8, list, i8::to_le_bytes),
            Array::U16(list) => self.numbers(tag::U16, list, u16::to_le_bytes),
            Array::I16(list) => self.numbers(tag::I16, list, i16::to_le_bytes),
            Array::U32(list) => self.numbers(tag::U32, list, u32::to_le_bytes),
            Array::I32(list) => self.numbers(tag::I32, list, i32::to_le_bytes),
            Array::U64(list) => self.numbers(tag::U64, list, u64::to_le_bytes),
            Array::I64(list) => self.numbers(tag::I64, list, i64::to_le_bytes),
            Array::F32(list) => self.numbers(tag::F32, list, f32::to_le_bytes),
            Array::F64(list) => self.numbers(tag::F64, list, f64::to_le_bytes),
            Array::Bool(list) => self.numbers(tag::BOOL, list, |flag| [u8::from(flag)]),
            Array::String(list) => self.list(tag::STRING, list, |out, text| out.string(text.as_bytes())),
            Array::RawString(list) => self.list(tag::STRING, &list.bytes(), |out, bytes| out.string(bytes)),
            Array::Array(list) => self.list(tag::ARRAY, list, Self::array),
        }
    }

    fn numbers<T: Copy, const N: usize>(&mut self, tag: u32, list: &[T], encode: impl Fn(T) -> [u8; N]) {
        self.list(tag, list, |out, &number| out.0.extend(encode(number)));
    }

    fn list<T>(&mut self, tag: u32, list: &[T], write: impl Fn(&mut Self, &T)) {
        self.u32(tag);
        self.count(list.len());
        list.iter().for_each(|element| write(self, element));
    }

    fn scalar(&mut self, tag: u32, bytes: &[u8]) {
        self.u32(tag);
        self.0.extend(bytes);
    }

    fn string(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.extend(bytes);
    }

    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    fn u32(&mut self, number: u32) {
        self.0.extend(number.to_le_bytes());
    }
}
