//! Importance matrices on the disk.

use std::fs;

use puna_convert::{ConvertError, Imatrix, ImatrixFormat};
use puna_cpu::Squares;
use tempfile::TempDir;

use crate::models::fixtures;
use crate::support::*;

fn theirs(format: &str) -> Imatrix {
    Imatrix::read(&recorded(&format!("mixtral.imatrix.{format}"))).unwrap()
}

fn reread(imatrix: &Imatrix, format: ImatrixFormat) -> Result<Imatrix, ConvertError> {
    let scratch = TempDir::new().unwrap();
    imatrix.write(&scratch.path().join("file"), format).unwrap();
    Imatrix::read(&scratch.path().join("file"))
}

#[test]
fn old_and_new_files_give_the_same_means() {
    let (new, mut both) = (theirs("gguf"), theirs("dat"));
    both.add(new.clone()).unwrap();
    for (other, chunks) in [(theirs("dat"), 3), (reread(&new, ImatrixFormat::Dat).unwrap(), 3), (both, 6)] {
        assert_eq!(
            (other.chunks, other.entries.len(), &other.datasets[0][..]),
            (chunks, new.entries.len(), "letters.txt")
        );
        for name in new.entries.keys() {
            let mut pairs = other.means(name).unwrap().into_iter().zip(new.means(name).unwrap());
            assert!(pairs.all(|(found, expected)| (found / expected - 1.0).abs() < 1e-4), "{name}");
        }
    }
}

#[test]
fn a_new_file_keeps_everything_even_if_it_ends_in_experts_that_were_never_chosen() {
    let (mut imatrix, name) = (theirs("gguf"), "blk.9.ffn_up_exps.weight");
    let first = |count| [vec![2.0; count], vec![0.0; 63 * count]].concat();
    imatrix.entries.insert(name.into(), Squares { sums: first(4), counts: first(1) });
    imatrix.sensitivities.insert(name.into(), 0.25);
    assert_eq!(reread(&imatrix, ImatrixFormat::Gguf).unwrap(), imatrix);
    assert_eq!(imatrix.means(name).unwrap(), [1.0; 256]);
}

/// The file has version 1 of our keys, and must open in every later release.
#[test]
fn stored_sensitivities_are_read_and_not_measured_again() {
    let stored = Imatrix::read(&recorded("tiny-llama.sensitivity-v1.gguf")).unwrap();
    assert_eq!((stored.entries.len(), stored.sensitivities.len(), stored.chunks), (14, 15, 3));
    let rates = ["blk.0.attn_k.weight", "token_embd.weight"].map(|name| format!("{:.3}", stored.sensitivities[name]));
    assert_eq!(rates, ["5.698", "10.696"]);
    let (mut draft, _scratch) = draft("tiny-llama.gguf");
    assert_eq!(draft.measure_sensitivity(stored.clone(), &calibration(""), &mut job(1)).unwrap(), &stored);
}

#[test]
fn damage_is_named() {
    for bad in [f32::NAN, f32::INFINITY, -1.0] {
        let mut imatrix = theirs("gguf");
        imatrix.entries.get_mut("blk.1.attn_q.weight").unwrap().sums[3] = bad;
        assert_says(reread(&imatrix, ImatrixFormat::Gguf), "blk.1.attn_q.weight");
    }
    for other in [fixtures().join("tiny-llama.gguf"), recorded("letters.txt")] {
        assert_says(Imatrix::read(&other), "not an importance matrix");
    }
    assert_says(Imatrix::read(&recorded("absent")), "no such file");
    assert_says(draft("tiny-llama.gguf").0.set_imatrix(theirs("dat")), "another model");
    assert_says(draft("mamba.gguf").0.set_imatrix(theirs("gguf")), "none of this one's");
}

#[test]
fn a_cut_file_is_refused_and_an_altered_one_is_refused_or_usable() {
    let scratch = TempDir::new().unwrap();
    let read = |bytes: &[u8]| {
        fs::write(scratch.path().join("file"), bytes).unwrap();
        Imatrix::read(&scratch.path().join("file"))
    };
    for format in ["gguf", "dat"] {
        let whole = fs::read(recorded(&format!("mixtral.imatrix.{format}"))).unwrap();
        // Padding, or the old format's optional ending, may be lost.
        for place in (0..whole.len() - 32).step_by(11) {
            assert_says(read(&whole[..place]), "file");
            let mut altered = whole.clone();
            altered[place] ^= 0xc1;
            for imatrix in read(&altered).iter() {
                assert!(imatrix.entries.keys().flat_map(|name| imatrix.means(name).unwrap()).all(f32::is_finite));
            }
        }
    }
}
