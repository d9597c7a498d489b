//! Builders for files, which check nothing, so that they can build broken ones.

use std::{
    fs,
    path::{Path, PathBuf},
};

use proptest::test_runner::{Config, RngSeed};
use puna_format::{Checkpoint, FormatError, GgufWriter, Metadata, Problem, Settings, Tensor, TensorType};
use serde_json::json;
use tempfile::TempDir;

/// Asserts that a result is a one-line error of the given kind, which mentions each of the given words.
macro_rules! refused {
    ($result:expr, $problem:pat $(, $word:expr)* $(,)?) => {{
        let error = $result.map(|_| ()).expect_err("the file was accepted");
        let message = error.to_string();
        assert!(matches!(error, puna_format::FormatError::File { problem: $problem, .. }), "{message}");
        assert!(!message.contains('\n') && message.contains("; "), "not one line with a cure: {message}");
        $(assert!(message.contains($word), "no {:?} in: {message}", $word);)*
    }};
}
pub(crate) use refused;

pub type Opened = Result<Checkpoint, FormatError>;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn metadata(checkpoint: &Checkpoint) -> &Metadata {
    let Settings::Gguf(metadata) = checkpoint.settings() else { panic!("not GGUF") };
    metadata
}

pub fn problem(opened: Opened) -> Option<Problem> {
    match opened {
        Ok(_) => None,
        Err(FormatError::File { problem, .. }) => Some(problem),
        Err(other) => panic!("{other}"),
    }
}

pub fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, contents) in files {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    folder
}

pub const CONFIG: (&str, &[u8]) = ("config.json", br#"{"model_type": "llama"}"#);

pub fn open_gguf(file: &[u8]) -> Opened {
    Checkpoint::open(&folder(&[("model.gguf", file)]).path().join("model.gguf"))
}

pub fn open_safetensors(file: &[u8]) -> Opened {
    Checkpoint::open(folder(&[CONFIG, ("model.safetensors", file)]).path())
}

/// An F32 tensor with no zero byte.
pub fn tensor(name: &str, shape: &[usize]) -> Tensor {
    with_zeros(name, shape, |_| false)
}

/// An F32 tensor that is zero at the chosen indices.
pub fn with_zeros(name: &str, shape: &[usize], is_zero: impl Fn(usize) -> bool) -> Tensor {
    let value = |i: usize| if is_zero(i) { [0; 4] } else { [i as u8 | 1, 0x55, 0xaa, 0x3e] };
    let data: Vec<u8> = (0..shape.iter().product()).flat_map(value).collect();
    Tensor { name: name.to_owned(), ty: TensorType::F32, shape: shape.to_vec(), data: data.into() }
}

pub fn gguf(metadata: Metadata, tensors: &[Tensor]) -> Vec<u8> {
    let mut writer = GgufWriter::new(metadata);
    tensors.iter().cloned().for_each(|tensor| writer.add_tensor(tensor));
    let folder = folder(&[]);
    writer.write(folder.path().join("out")).unwrap();
    fs::read(folder.path().join("out")).unwrap()
}

pub fn safetensors(tensors: &[Tensor]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::new());
    for tensor in tensors {
        let offsets = [data.len(), data.len() + tensor.data.len()];
        header[&tensor.name] = json!({"dtype": tensor.ty.name(), "shape": tensor.shape, "data_offsets": offsets});
        data.extend_from_slice(&tensor.data);
    }
    raw_safetensors(&header.to_string(), &data)
}

pub fn raw_safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A GGUF file, field by field.
pub struct Raw(pub Vec<u8>);

impl Raw {
    pub fn new(tensors: u64, keys: u64) -> Self {
        Self(b"GGUF".to_vec()).u32(3).u64(tensors).u64(keys)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn str(self, text: impl AsRef<[u8]>) -> Self {
        self.u64(text.as_ref().len() as u64).bytes(text.as_ref())
    }

    /// `dims` has the innermost first, as in the file.
    pub fn tensor(self, name: &str, dims: &[u64], ty: u32, offset: u64) -> Self {
        dims.iter().fold(self.str(name).u32(dims.len() as u32), |raw, &dim| raw.u64(dim)).u32(ty).u64(offset)
    }

    /// Opens the header, followed by some data.
    pub fn open(self) -> Opened {
        open_gguf(&self.bytes(&[1; 512]).0)
    }
}
