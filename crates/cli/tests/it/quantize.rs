//! `quantize`. Its rows of 64 make the fixture's K types fall back to types of smaller blocks.

use std::fs;

use crate::scratch::Scratch;

const SOME: &str = "token_embd blk.0.attn_q blk.1.attn_v blk.0.attn_norm";

#[test]
fn the_arguments_are_those_of_llama_quantize() {
    let scratch = Scratch::new();
    let (stdout, stderr) = scratch.puna("quantize model.gguf q4_k").streams();
    assert!(stdout.is_empty() && stderr.contains("do not divide") && stderr.contains("wrote"), "{stderr}");
    assert_eq!(scratch.types("ggml-model-Q4_K_M.gguf", SOME), "Q8_0 Q5_0 Q8_0 F32");
    assert_eq!(scratch.inspect("ggml-model-Q4_K_M.gguf")["settings"]["general.file_type"], 15);
    for words in
        ["model.gguf out Q4_K_M", "model.gguf out 15 3", "-m model.gguf out Q4_K_M 1", "model.gguf out Q4_K_M -t 2"]
    {
        scratch.run(&format!("quantize {words}"));
        assert!(scratch.read("out") == scratch.read("ggml-model-Q4_K_M.gguf"), "{words}");
        fs::remove_file(scratch.path("out")).unwrap();
    }
    scratch.run("quantize model.gguf copy.gguf copy");
    assert!(scratch.read("copy.gguf") == scratch.read("model.gguf"));
    scratch.run("quantize @tiny-llama Q8_0 1");
    assert!(!scratch.run("run tiny-llama-Q8_0.gguf -p Hello -n 4 -l 305+99").is_empty());
}

#[test]
fn flags_make_exceptions_to_the_mix() {
    let scratch = Scratch::new();
    fs::write(scratch.path("types.txt"), "\u{feff}ATTN_Q=q5_1\r\n\r\n  attn_[qv]=bf16\r\n").unwrap();
    for (flags, types) in [
        ("", "Q8_0 Q4_0 Q4_0 F32"),
        ("--pure", "Q4_0 Q4_0 Q4_0 F32"),
        ("--token-embedding-type f16 --output-tensor-type q4_1", "F16 Q4_0 Q4_0 F32"),
        ("--output-tensor-type q4_1", "Q4_1 Q4_0 Q4_0 F32"),
        ("--leave-output-tensor", "BF16 Q4_0 Q4_0 F32"),
        (r"--tensor-type blk\.1\.=q8_0 --tensor-type attn=iq4_nl", "Q8_0 IQ4_NL Q8_0 F32"),
        ("--tensor-type-file types.txt", "Q8_0 Q5_1 BF16 F32"),
    ] {
        scratch.run(&format!("quantize {flags} model.gguf out Q4_0"));
        assert_eq!(scratch.types("out", SOME), types, "{flags}");
    }
    scratch.puna("quantize --tensor-type-file types.txt model.gguf types.txt Q4_0").fails(&["one of the inputs"]);
    scratch
        .run("quantize --override-kv general.file_type=int:7 --override-kv general.name=str:Mine model.gguf out Q4_0");
    let settings = &scratch.inspect("out")["settings"];
    assert!(settings["general.file_type"] == 7 && settings["general.name"] == "Mine", "{settings}");
}

#[test]
fn quantizing_twice_must_be_asked_for() {
    let scratch = Scratch::new();
    scratch.run("quantize model.gguf once Q8_0");
    scratch.puna("quantize once twice Q4_0").fails(&["Q8_0 already", "--allow-requantize"]);
    scratch.run("quantize --allow-requantize once twice Q4_0");
    assert_eq!(scratch.types("twice", SOME), "Q8_0 Q4_0 Q4_0 F32");
}

#[test]
fn a_dry_run_lists_types_and_a_report_adds_errors() {
    let scratch = Scratch::new();
    let row = |table: &str| table.lines().find(|line| line.starts_with("blk.0.attn_q.")).unwrap().to_owned();
    let planned = scratch.run("quantize --dry-run model.gguf Q4_0");
    assert!(row(&planned).contains("BF16  Q4_0") && planned.contains("bits a weight"), "{planned}");
    assert_eq!(scratch.added(), [""; 0]);
    let error = |ty| {
        let row = row(&scratch.run(&format!("quantize --report model.gguf out {ty}")));
        row.rsplit(' ').next().unwrap().trim_end_matches('%').parse::<f32>().unwrap()
    };
    assert!((6.0..10.0).contains(&error("Q4_0")) && (0.3..0.7).contains(&error("Q8_0")) && error("F32") == 0.0);
}

#[test]
fn shards_are_merged_unless_they_are_to_be_kept() {
    let scratch = Scratch::new();
    scratch.run("split --split-max-tensors 12 model.gguf in");
    scratch.run("quantize in-00001-of-00002.gguf whole.gguf Q8_0");
    scratch.run("quantize --keep-split in-00001-of-00002.gguf out.gguf Q8_0");
    scratch.run("split --merge out-00001-of-00002.gguf merged.gguf");
    assert!(scratch.read("merged.gguf") == scratch.read("whole.gguf"));
}

#[test]
fn importance_comes_from_a_file_a_text_or_the_sample() {
    let scratch = Scratch::new();
    scratch.run("imatrix model.gguf -f text.txt -c 64");
    let written = |flags: &str| {
        scratch.run(&format!("quantize {flags} model.gguf out Q4_0"));
        let checkpoint = puna_format::Checkpoint::open(&scratch.path("out")).unwrap();
        ["attn_q", "ffn_up"].map(|part| checkpoint.tensor(&format!("blk.1.{part}.weight")).unwrap().data.to_vec())
    };
    let (blind, told) = (written(""), written("--imatrix imatrix.gguf"));
    assert_eq!(scratch.inspect("out")["settings"]["quantize.imatrix.dataset"], "text.txt");
    assert!(blind[0] != told[0] && blind[1] != told[1]);
    for flag in ["--include-weights attn", "--exclude-weights ffn"] {
        assert!(written(&format!("--imatrix imatrix.gguf {flag}")) == [&told[0][..], &blind[1]], "{flag}");
    }
    assert!(written("--calibrate") != blind && written("-f text.txt --chunks 1") != blind);
}

#[test]
fn a_size_is_met_from_a_text_or_from_saved_sensitivities() {
    let scratch = Scratch::new();
    scratch.run("imatrix model.gguf -f text.txt -c 64 --sensitivity");
    for flags in ["", "-f text.txt", "--imatrix imatrix.gguf"] {
        scratch.run(&format!("quantize --size 70kB {flags} model.gguf out"));
        assert!((65_000..=70_000).contains(&scratch.read("out").len()), "{flags}");
    }
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let scratch = Scratch::new();
    for (arguments, words) in [
        ("model.gguf", "no type"),
        ("model.gguf out Q4_X", "Q4_K_M"),
        ("model.gguf out Q8_0 many", "number of threads"),
        ("model.gguf ./model.gguf Q8_0", "one of the inputs"),
        ("model.gguf text.txt Q8_0 -f text.txt", "one of the inputs"),
        ("model.gguf absent/out Q8_0", "cannot be written"),
        ("model.gguf . Q8_0", "folder"),
        ("model.gguf out COPY --tensor-type attn=q8_0", "COPY"),
        ("model.gguf out Q8_0 --tensor-type attn", "PATTERN=TYPE"),
        ("model.gguf out Q8_0 --tensor-type (=q4_0", "regular expression"),
        ("model.gguf out Q8_0 --tensor-type exps=q4_0", "matches no tensor"),
        ("model.gguf out Q8_0 --tensor-type attn=q8_1", "cannot write Q8_1"),
        ("model.gguf out Q8_0 --imatrix text.txt", "not an importance matrix"),
        ("model.gguf out Q8_0 --tensor-type-file -", "is empty"),
        ("--prune-layers 1 model.gguf out Q8_0", "pruning"),
        ("model.gguf out --size 1kB", "at least"),
        ("model.gguf out Q8_0 --size 70kB", "--size chooses"),
        ("@tiny-llama out Q8_0 --keep-split", "puna split"),
        ("@adapters/tiny-llama-lora.gguf out Q8_0", "no matrix"),
    ] {
        scratch.puna(&format!("quantize {arguments}")).fails(&[words]);
    }
    assert_eq!(scratch.added(), [""; 0]);
}

#[test]
fn the_smallest_types_need_importance() {
    let (scratch, numbers) = (Scratch::new(), [0.5; 512]);
    let mut wide = puna_format::GgufWriter::new(Default::default());
    wide.add_tensor(puna_format::Tensor::from_f32("blk.0.ffn_up.weight", &[2, 256], &numbers));
    wide.write(scratch.path("wide.gguf")).unwrap();
    for ty in ["IQ1_S", "IQ2_XS", "IQ3_XXS", "Q2_K_S"] {
        scratch.puna(&format!("quantize wide.gguf out {ty}")).fails(&["blk.0.ffn_up.weight", "--imatrix"]);
    }
    assert!(scratch.puna("quantize --dry-run wide.gguf IQ1_S").streams().1.contains("--imatrix"));
}

#[cfg(unix)]
#[test]
fn links_stand_in_for_llama_cpps_tools() {
    let scratch = Scratch::new();
    for (tool, arguments, output) in [
        ("llama-imatrix", "-m model.gguf -f text.txt -c 64 -o made.dat", "made.dat"),
        ("llama-quantize", "--imatrix made.dat model.gguf small.gguf Q4_0 2", "small.gguf"),
        ("llama-gguf-split", "--split small.gguf part", "part-00001-of-00001.gguf"),
    ] {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_puna"), scratch.path(tool)).unwrap();
        let mut link = crate::Puna::called(scratch.path(tool), arguments);
        link.command.current_dir(scratch.path(""));
        assert!(link.streams().1.contains(&format!("wrote {output}")));
    }
}
