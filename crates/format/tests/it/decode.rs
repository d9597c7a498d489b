use puna_format::tables::{self, Codebook};
use puna_format::{Checkpoint, TensorType};

use crate::support::{fixture, metadata};

#[test]
fn every_decoder_has_the_bits_of_the_gguf_package_at_any_alignment() {
    let file = Checkpoint::open(&fixture("blocks.gguf")).unwrap();
    let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    let decodable: Vec<_> = TensorType::ALL.iter().filter(|ty| ty.can_decode()).collect();
    assert_eq!(decodable.len() * 2, file.tensors().len());
    for &ty in decodable {
        let blocks = file.tensor(ty.name()).unwrap();
        assert_eq!((blocks.ty, &blocks.shape[..]), (ty, &[2, 512][..]));
        let decoded = &file.tensor(&format!("{ty}.decoded")).unwrap().data;
        let expected: Vec<u32> = decoded.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        assert_eq!(bits(&blocks.to_f32()), expected, "{ty}");

        let mut out = vec![f32::NAN; expected.len()];
        ty.decode(&[&[0], &blocks.data[..]].concat()[1..], &mut out);
        assert_eq!(bits(&out), expected, "{ty} at an odd address");
    }
}

#[test]
fn codebooks_are_those_of_the_gguf_package() {
    fn bytes<const N: usize>(book: &Codebook<N>) -> Vec<u8> {
        (0..N * book.width).map(|i| book.value(i / book.width, i % book.width).cast_unsigned()).collect()
    }
    let file = Checkpoint::open(&fixture("codebooks.gguf")).unwrap();
    for (name, found) in [
        ("IQ2_XXS", bytes(&tables::IQ2_XXS)),
        ("IQ2_XS", bytes(&tables::IQ2_XS)),
        ("IQ2_S", bytes(&tables::IQ2_S)),
        ("IQ3_XXS", bytes(&tables::IQ3_XXS)),
        ("IQ3_S", bytes(&tables::IQ3_S)),
        ("IQ1_S", bytes(&tables::IQ1)),
    ] {
        assert_eq!(found, *file.tensor(name).unwrap().data, "{name}");
    }
}

#[test]
fn ids_and_block_sizes_are_those_of_the_gguf_package() {
    let file = Checkpoint::open(&fixture("blocks.gguf")).unwrap();
    for &ty in TensorType::ALL {
        let mut expected = metadata(&file).ints(&format!("type.{ty}")).unwrap().unwrap_or_else(|| panic!("no {ty}"));
        if ty == TensorType::Q8_1 {
            // The package still counts two F32 fields, where ggml has two F16.
            expected[2] = 36;
        }
        assert_eq!([ty.id().into(), ty.block_len() as i64, ty.block_bytes() as i64], expected[..], "{ty}");
        assert_eq!(TensorType::from_id(ty.id()), Some(ty));
        assert_eq!(ty.to_string().to_lowercase().parse(), Ok(ty));
    }
    assert!("Q4_K_M".parse::<TensorType>().unwrap_err().to_string().contains("Q4_K_M"));
}

#[test]
fn rows_are_whole_blocks() {
    assert_eq!(TensorType::Q4_K.row_bytes(512), Some(288));
    assert_eq!(TensorType::Q4_K.row_bytes(576), None);
    assert_eq!(TensorType::F32.row_bytes(usize::MAX), None);
}
