use std::fs;

use proptest::{prelude::*, sample::Index};
use puna_format::Problem;

use crate::support::*;

type Open = fn(&[u8]) -> Opened;

fn samples() -> [(Vec<u8>, Open); 2] {
    let read = |name| fs::read(fixture(name)).unwrap();
    [(read("values.gguf"), open_gguf), (read("checkpoint/model.safetensors"), open_safetensors)]
}

#[test]
fn every_cut_is_reported_as_truncation_with_true_sizes() {
    // The GGUF file ends with 58 bytes of padding, which are optional.
    for ((whole, open), padding) in samples().into_iter().zip([58, 0]) {
        let end = whole.len() - padding;
        assert!(open(&whole[..end]).is_ok());
        for len in 1..end {
            match problem(open(&whole[..len])) {
                Some(Problem::Truncated { size, needed }) => {
                    assert!(size == len as u64 && size < needed && needed <= end as u64, "{size}, {needed} at {len}");
                }
                other => panic!("{other:?} at {len} of {end}"),
            }
        }
    }
}

fn patch() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        (0..48u8).prop_map(|byte| vec![byte]),
        (b'0'..=b'9').prop_map(|digit| vec![digit]),
        (0..64u32, 0..2u64).prop_map(|(shift, less)| ((1u64 << shift) - less).to_le_bytes().to_vec()),
        Just(vec![0xff; 8]),
    ]
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_mutated_file_is_refused_in_one_line_or_is_consistent(
        patches in prop::collection::vec((any::<Index>(), patch()), 1..4),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        for (mut file, open) in samples() {
            for (at, patch) in &patches {
                let at = at.index(file.len() - patch.len());
                file[at..at + patch.len()].copy_from_slice(patch);
            }
            file.truncate(cut.map_or(file.len(), |cut| cut.index(file.len())));
            match open(&file) {
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error}"),
                Ok(model) => {
                    for tensor in model.tensors() {
                        let count: usize = tensor.shape.iter().product();
                        prop_assert_eq!(tensor.ty.row_bytes(count), Some(tensor.data.len()));
                        prop_assert!(!tensor.ty.can_decode() || tensor.to_f32().len() == count);
                    }
                }
            }
        }
    }
}
