use std::{fs, path::PathBuf};

use proptest::prelude::*;
use puna_format::{Array, Bytes, Checkpoint, GgufWriter, Metadata, Problem, Tensor, TensorType, Value};

use crate::support::*;

const F32: u32 = 0;
const U32_VALUE: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

#[test]
fn reads_what_the_gguf_package_wrote() {
    let file = Checkpoint::open(&fixture("values.gguf")).unwrap();
    let values: [(&str, Value); 12] = [
        ("UINT8", 200u8.into()),
        ("INT8", (-100i8).into()),
        ("UINT16", 60_000u16.into()),
        ("INT16", (-30_000i16).into()),
        ("UINT32", 4_000_000_000u32.into()),
        ("INT32", (-2_000_000_000i32).into()),
        ("UINT64", ((1u64 << 63) + 1).into()),
        ("INT64", (-(1i64 << 62)).into()),
        ("FLOAT32", 1.5f32.into()),
        ("FLOAT64", 0.1f64.into()),
        ("BOOL", true.into()),
        ("STRING", "pūna".into()),
    ];
    for (key, value) in values {
        assert_eq!(metadata(&file).get(key), Some(&value));
        let Some(Value::Array(list)) = metadata(&file).get(&format!("{key}.list")) else { panic!("{key}") };
        assert_eq!(list.iter().collect::<Vec<_>>(), [value.clone(), value]);
    }
    let nested = Array::Array(vec![Array::I32(vec![1, 2]), Array::I32(vec![3])]);
    assert_eq!(metadata(&file).get("nested"), Some(&nested.into()));
    let cube = file.tensor("cube").unwrap();
    assert_eq!(cube.shape, [2, 3, 4]);
    assert_eq!(cube.to_f32(), (1..=24u8).map(f32::from).collect::<Vec<_>>());
    assert_eq!(file.tensor("vector").unwrap().to_f32(), [1.0, 2.0, 3.0]);
}

#[test]
fn writes_the_same_bytes_as_the_gguf_package() {
    for name in ["values.gguf", "blocks.gguf"] {
        let file = Checkpoint::open(&fixture(name)).unwrap();
        assert!(gguf(metadata(&file).clone(), file.tensors()) == fs::read(fixture(name)).unwrap(), "{name}");
    }
}

fn byte_strings<'a>(file: &'a Checkpoint, key: &str) -> Vec<&'a [u8]> {
    match metadata(file).get(key) {
        Some(Value::Array(Array::String(strings))) => strings.iter().map(String::as_bytes).collect(),
        Some(Value::Array(Array::RawString(strings))) => strings.bytes(),
        other => panic!("{key} is {other:?}"),
    }
}

#[test]
fn strings_that_are_not_utf8_keep_their_bytes() {
    let file = Checkpoint::open(&fixture("values.gguf")).unwrap();
    assert_eq!(metadata(&file).strings("raw").unwrap().unwrap(), ["ok", "\u{fffd}"]);
    assert_eq!(byte_strings(&file, "raw"), [b"ok", b"\xe2\x82"]);
    let file = Raw::new(0, 1).str("name").u32(STRING).str(b"caf\xe9").open().unwrap();
    assert_eq!(metadata(&file).str("name").unwrap(), Some("caf\u{fffd}"));
}

#[test]
fn getters_widen_numbers_and_name_a_mistyped_key() {
    let file = Checkpoint::open(&fixture("values.gguf")).unwrap();
    let metadata = metadata(&file);
    assert_eq!(metadata.uint("UINT8").unwrap(), Some(200));
    assert_eq!(metadata.uint("absent").unwrap(), None);
    assert_eq!(metadata.float("FLOAT64").unwrap(), Some(0.1));
    assert_eq!(metadata.float("INT8").unwrap(), Some(-100.0));
    assert_eq!(metadata.bool("BOOL").unwrap(), Some(true));
    assert_eq!(metadata.ints("INT16.list").unwrap(), Some(vec![-30_000; 2]));
    assert_eq!(metadata.floats("FLOAT32.list").unwrap(), Some(vec![1.5; 2]));
    let errors = [
        ("INT8", metadata.uint("INT8").unwrap_err()),
        ("FLOAT32", metadata.uint("FLOAT32").unwrap_err()),
        ("STRING", metadata.float("STRING").unwrap_err()),
        ("UINT8", metadata.bool("UINT8").unwrap_err()),
        ("STRING.list", metadata.str("STRING.list").unwrap_err()),
        ("BOOL.list", metadata.strings("BOOL.list").unwrap_err()),
        ("UINT64.list", metadata.ints("UINT64.list").unwrap_err()),
    ];
    for (key, error) in errors {
        assert!(error.to_string().contains(&format!("{key} should be")), "{error}");
    }
}

#[test]
fn edits_keep_the_order_of_keys() {
    let mut metadata = Metadata::from_iter([("c", Value::U8(1)), ("b", Value::U8(2)), ("a", Value::U8(3))]);
    assert_eq!(metadata.insert("b", Value::U8(4)), Some(Value::U8(2)));
    assert_eq!(metadata.remove("c"), Some(Value::U8(1)));
    assert_eq!(metadata.iter().collect::<Vec<_>>(), [("b", &Value::U8(4)), ("a", &Value::U8(3))]);
    assert_eq!(metadata.get("a"), Some(&Value::U8(3)));
}

#[test]
fn opens_version_2_and_a_vocabulary_with_no_padding() {
    let mut file = Raw::new(0, 1).str("k").u32(U32_VALUE).u32(0).0;
    file[4] = 2;
    assert_eq!(metadata(&open_gguf(&file).unwrap()).uint("k").unwrap(), Some(0));
}

#[test]
fn a_type_with_no_decoder_can_be_inspected() {
    let file = Raw::new(1, 0).tensor("t", &[32, 2], 9, 0).open().unwrap();
    let tensor = &file.tensors()[0];
    assert_eq!((tensor.ty, tensor.ty.can_decode(), tensor.data.len()), (TensorType::Q8_1, false, 72));
}

#[test]
fn bad_tensors_are_named() {
    let one = |dims: &[u64], ty, offset| Raw::new(1, 0).tensor("t", dims, ty, offset).open();
    let two = |name, offset| Raw::new(2, 0).tensor("t", &[16], F32, 0).tensor(name, &[16], F32, offset).open();
    assert!(two("u", 64).is_ok());
    refused!(two("t", 64), Problem::DuplicateTensor(_), "\"t\"");
    refused!(two("u", 32), Problem::Overlap { .. }, "\"t\" and \"u\"");
    refused!(two("u", 68), Problem::Misaligned { offset: 68, alignment: 32, .. });
    refused!(two("u", 1 << 20), Problem::OutOfRange { .. }, "\"u\"");
    refused!(two("u", u64::MAX - 31), Problem::OutOfRange { .. });
    refused!(one(&[576, 4], 12, 0), Problem::PartialBlock { columns: 576, .. }, "Q4_K", "256");
    refused!(one(&[32], 99, 0), Problem::UnknownTensorType { .. }, "99");
    refused!(one(&[32], 31, 0), Problem::UnknownTensorType { .. }, "Q4_0_4_4");
    refused!(one(&[1 << 32, 1 << 32], F32, 0), Problem::SizeOverflow { .. });
    refused!(one(&[1 << 62], F32, 0), Problem::SizeOverflow { .. });
    refused!(one(&[1 << 40, 1 << 40, 0], F32, 0), Problem::SizeOverflow { .. });
    refused!(one(&[1; 5], F32, 0), Problem::Malformed(_), "5 dimensions");
    refused!(Raw::new(1, 0).tensor("line\nbreak", &[1], 99, 0).open(), Problem::UnknownTensorType { .. });
}

#[test]
fn bad_metadata_is_named() {
    let number = |raw: Raw, key, value| raw.str(key).u32(U32_VALUE).u32(value);
    refused!(number(number(Raw::new(0, 2), "k", 1), "k", 2).open(), Problem::DuplicateKey(_), "\"k\"");
    refused!(number(Raw::new(0, 1), "general.alignment", 0).open(), Problem::Malformed(_), "general.alignment");
    refused!(Raw::new(0, 1).str("k").u32(13).open(), Problem::Malformed(_), "type 13");
    let nested = (0..100_000).fold(Raw::new(0, 1).str("k").u32(ARRAY), |raw, _| raw.u32(ARRAY).u64(1));
    refused!(nested.open(), Problem::NestedTooDeep { .. });
}

#[test]
fn huge_counts_are_refused() {
    let list = |element, count| Raw::new(0, 1).str("k").u32(ARRAY).u32(element).u64(count);
    for count in [1 << 33, u64::MAX] {
        refused!(Raw::new(count, 0).open(), Problem::ImpossibleCount { .. }, "tensors");
        refused!(Raw::new(0, count).open(), Problem::ImpossibleCount { .. }, "keys");
        refused!(Raw::new(0, 1).u64(count).open(), Problem::ImpossibleCount { .. }, "string");
        refused!(list(STRING, count).open(), Problem::ImpossibleCount { .. }, "array");
    }
    for element in 0..=12 {
        let most = if element == STRING { 1 << 24 } else { 1 << 25 };
        refused!(open_gguf(&list(element, most).0), Problem::Truncated { .. });
        refused!(list(element, most + 1).open(), Problem::ImpossibleCount { .. }, "array");
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_other() {
    let folder = folder(&[("old.gguf", b"old")]);
    let write = |name: &str, tensors: &[Tensor]| {
        let mut writer = GgufWriter::new(Metadata::new());
        tensors.iter().cloned().for_each(|tensor| writer.add_tensor(tensor));
        writer.write(folder.path().join(name))
    };
    let good = tensor("t", &[4]);
    refused!(write("old.gguf", &[good.clone(), good.clone()]), Problem::DuplicateTensor(_));
    refused!(
        write("old.gguf", &[Tensor { shape: vec![5], ..good }]),
        Problem::SizeMismatch { found: 16, needed: 20, .. }
    );
    refused!(write("absent/new.gguf", &[]), Problem::Unwritable(_));
    refused!(write(".", &[]), Problem::IsFolder);
    assert_eq!(fs::read(folder.path().join("old.gguf")).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn released_bytes_can_still_be_read() {
    let owned = tensor("t", &[64, 256]);
    let mapped = open_gguf(&gguf(Metadata::new(), std::slice::from_ref(&owned))).unwrap().tensors()[0].data.clone();
    assert!(mapped.is_mapped() && !owned.data.is_mapped());
    let expected = owned.data[5_010..40_000].to_vec();
    for bytes in [&mapped, &owned.data] {
        let part: Bytes = bytes.slice(5_000..50_000).slice(10..35_000);
        assert!(*part == expected);
        bytes.release(0..bytes.len());
        assert!(*part == expected);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn opening_touches_little_and_release_gives_pages_back() {
    let file = open_gguf(&gguf(Metadata::new(), &[tensor("t", &[4096, 1024])])).unwrap();
    let data = &file.tensors()[0].data;
    let resident_kib = || -> usize {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let start = format!("{:x}-", data.as_ptr() as usize / 4096 * 4096);
        let line = maps.lines().skip_while(|line| !line.starts_with(&start)).find(|line| line.starts_with("Rss:"));
        line.unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    // One fault can map a whole 2 MiB folio, at either end.
    assert!(resident_kib() <= 4096, "{}", resident_kib());
    assert!(!data.contains(&0));
    assert!(resident_kib() >= 16_384);
    (0..data.len()).step_by(5_000).for_each(|start| data.release(start..data.len().min(start + 5_000)));
    assert!(resident_kib() <= 64, "{}", resident_kib());
}

#[test]
#[ignore = "needs the vocabulary files in PUNA_SHARED"]
fn opens_the_vocabularies_of_llama_cpp() {
    let folder = PathBuf::from(std::env::var_os("PUNA_SHARED").expect("set PUNA_SHARED")).join("data/vocab");
    for (name, tokens) in [("gpt-2", 50_257), ("llama-spm", 32_000), ("falcon", 65_024), ("bert-bge", 30_522)] {
        let file = Checkpoint::open(&folder.join(format!("ggml-vocab-{name}.gguf"))).unwrap();
        assert_eq!(metadata(&file).strings("tokenizer.ggml.tokens").unwrap().unwrap().len(), tokens);
        assert!(file.tensors().is_empty());
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn files_round_trip_at_any_alignment(
        alignment in 1..5_000u32,
        shapes in prop::collection::vec(prop::collection::vec(0..6usize, 0..5), 0..5),
        strings in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..4), 0..5),
    ) {
        let strings: Vec<&[u8]> = strings.iter().map(Vec::as_slice).collect();
        let written = Metadata::from_iter([
            ("general.alignment", alignment.into()),
            ("strings", Array::from_byte_strings(&strings).into()),
        ]);
        let tensors: Vec<_> = shapes.iter().enumerate().map(|(i, shape)| tensor(&format!("t{i}"), shape)).collect();
        let file = open_gguf(&gguf(written.clone(), &tensors)).unwrap();
        prop_assert_eq!(metadata(&file), &written);
        prop_assert_eq!(byte_strings(&file, "strings"), strings);
        let contents = |tensor: &Tensor| (tensor.name.clone(), tensor.shape.clone(), tensor.data.to_vec());
        prop_assert!(file.tensors().iter().map(contents).eq(tensors.iter().map(contents)));
    }
}
