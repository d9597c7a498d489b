//! `pull`, `list` and `rm`, against a server in the test.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::{FOLDER, GGUF, fixtures, puna};

/// Serves the GGUF fixture at any path, and gives an address of it.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/{GGUF}", listener.local_addr().unwrap());
    let body = std::fs::read(fixtures().join(GGUF)).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            let body = if request[0].starts_with("HEAD") { &[][..] } else { &body };
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    url
}

#[test]
fn a_model_is_pulled_listed_run_offline_and_removed() {
    let (home, url) = (tempfile::tempdir().unwrap(), serve());
    let online = |arguments: &str| puna(arguments).env("HF_HOME", home.path()).env("HF_HUB_OFFLINE", "0");
    let run = format!("run -mu {url} -p a -n 2 -l 67+1000");
    assert_eq!(online("list").streams().0, "");
    online(&run).arg("--offline").fails(&["offline"]);

    let (path, progress) = online("pull").arg(&url).streams();
    assert_eq!(std::fs::read(path.trim_end()).unwrap(), std::fs::read(fixtures().join(GGUF)).unwrap());
    assert!(progress.contains("downloaded tiny-llama.gguf"), "{progress}");
    let listing = online("list").stdout();
    assert!(listing.contains(&url) && listing.contains("148.16 kB"), "{listing}");
    assert_eq!(online(&run).arg("--offline").stdout(), "aa");

    online("rm").arg(&url).streams();
    online("rm").arg(&url).fails(&["not in the cache"]);
    assert_eq!(online(&run).streams().0, "aa");
}

#[test]
fn only_downloads_are_removed() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("mine.gguf");
    std::fs::write(&file, "mine").unwrap();
    puna("rm").arg(&file).env("HF_HOME", home.path()).fails(&["local path"]);
    assert!(file.exists());
}

/// The records are those of the first release, and every later one must find them in these places.
#[test]
fn stored_records_say_what_is_in_the_cache() {
    let (cache, commit) = (tempfile::tempdir().unwrap(), "a".repeat(40));
    let put = |path: &str, bytes: &[u8]| {
        let path = cache.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, bytes)).unwrap();
    };
    let (of_url, of_repo) = ("models--_url--015894e4bf5f2adc55a0c9c8d829c2cf", "models--o--r");
    put(&format!("{of_url}/.puna/url.json"), include_bytes!("../fixtures/hub-v1/url.json"));
    put(&format!("{of_url}/snapshots/{}/{GGUF}", "0".repeat(40)), &vec![0; 148_160]);
    put(&format!("{of_repo}/.puna/converted/BF16/origin.json"), include_bytes!("../fixtures/hub-v1/origin.json"));
    put(&format!("{of_repo}/.puna/converted/BF16/r-BF16.gguf"), &vec![0; 148_416]);
    put(&format!("{of_repo}/.puna/{commit}.json"), include_bytes!("../fixtures/hub-v1/commit.json"));
    put(&format!("{of_repo}/refs/main"), commit.as_bytes());
    // Only the commit's record shows that generation_config.json is missing.
    for file in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        put(
            &format!("{of_repo}/snapshots/{commit}/{file}"),
            &std::fs::read(fixtures().join(FOLDER).join(file)).unwrap(),
        );
    }
    let listing = puna("list").env("HF_HUB_CACHE", cache.path()).stdout();
    let rows = listing.lines().skip(1).map(|line| (line.split(' ').next().unwrap(), line.ends_with(" ago")));
    let expected = [("http://127.0.0.1:34505/tiny-llama.gguf", true), ("o/r", false), ("o/r:BF16", true)];
    assert_eq!(rows.collect::<Vec<_>>(), expected, "{listing}");
}
