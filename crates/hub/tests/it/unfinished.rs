//! Downloads that a release left half done. Their files are spelled out here, and must never be edited.

use std::fs;
use std::path::Path;

use crate::mock::*;

fn plant(folder: &Path, files: &[(&str, &[u8])]) {
    for (name, bytes) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn a_repositorys_file_is_listed_and_resumed() {
    let (world, bytes) = (World::new(&[MODEL]), content(MODEL));
    let blob = blob_name(MODEL, &bytes);
    fs::create_dir_all(world.snapshot()).unwrap();
    plant(
        &world.folder(),
        &[
            (&format!("blobs/{blob}.incomplete"), &bytes[..1000]),
            (&format!(".puna/{blob}.destination"), MODEL.as_bytes()),
            (&format!(".puna/{}.json", "a".repeat(40)), br#"{"files":{"m-Q4_K_M.gguf":{"size":5000}}}"#),
        ],
    );
    assert_eq!(world.listed(), [("o/r:Q4_K_M".into(), 1000, false)]);
    assert_holds(world.fetch("o/r"), MODEL);
    assert_eq!(world.server.ranges(), ["bytes=1000-"]);
}

#[test]
fn a_urls_file_is_listed_and_resumed() {
    let (world, bytes) = (World::new(&[]), content("one"));
    world.twist(|request, _| Reply::file(request, &content("one")).with("etag", "\"one\""));
    let url = format!("{}/m.gguf", world.server.url);
    let hashed = |text: &str| blob_name("m.gguf", text.as_bytes())[..32].to_owned();
    plant(
        &world.scratch.path().join(format!("hub/models--_url--{}", hashed(&url))),
        &[
            (&format!("blobs/{}.incomplete", hashed("m.gguf")), &bytes[..1000]),
            (".puna/0.version", b"\"one\""),
            (".puna/url.json", format!(r#"{{"url":"{url}","whole":false,"files":{{}}}}"#).as_bytes()),
        ],
    );
    assert_eq!(world.listed(), [(url.clone(), 1000, false)]);
    assert_holds(world.fetch(&url), "one");
    let request = world.server.requests().pop().unwrap();
    assert_eq!((request.header("range"), request.header("if-range")), (Some("bytes=1000-"), Some("\"one\"")));
}
