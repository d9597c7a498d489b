use std::fs;

use puna_hub::{Hub, HubError, Reference};

use crate::mock::*;

const Q8: &str = "m-Q8_0.gguf";

#[test]
fn the_layout_is_that_of_huggingface_hub() {
    let name = "sub/m-Q4_K_M.gguf";
    let world = World::new(&[name]);
    let (path, blob) = (world.fetch("o/r").unwrap(), blob_name(name, &content(name)));
    assert_eq!(path, world.snapshot().join(name));
    assert_eq!(tree(&world.folder().join("blobs")), [blob.as_str()]);
    assert_eq!(fs::read_to_string(world.folder().join("refs/main")).unwrap(), "a".repeat(40));
    assert_eq!(tree(&world.scratch.path().join("hub/.locks")), [format!("models--o--r/{blob}.lock")]);
    #[cfg(unix)]
    assert_eq!(fs::read_link(path).unwrap(), std::path::Path::new("../../../blobs").join(blob));
}

#[test]
fn a_whole_model_needs_no_request() {
    for world in [World::new(&[MODEL]), World::checkpoint()] {
        let path = world.fetch("o/r").unwrap();
        world.server.requests();
        assert_eq!(world.hub.fetch(&remote("o/r"), |event| panic!("{event:?}")).unwrap(), path);
        assert!(world.server.requests().is_empty());
    }
}

#[test]
fn a_snapshot_that_lacks_any_file_is_not_whole() {
    let world = World::checkpoint();
    let snapshot = world.fetch("o/r").unwrap();
    for file in CHECKPOINT {
        fs::remove_file(snapshot.join(file)).unwrap();
        assert!(matches!(world.fetch_offline("o/r"), Err(HubError::Offline { .. })), "{file}");
        assert!(!world.listed()[0].2);
        world.fetch("o/r").unwrap();
        assert_eq!(tree(&snapshot), CHECKPOINT);
    }
}

#[test]
fn a_truncated_file_is_replaced_by_fetch_and_a_damaged_one_by_pull() {
    let world = World::new(&[MODEL]);
    let path = world.fetch("o/r").unwrap();
    fs::write(&path, "GGUF").unwrap();
    assert_holds(world.fetch("o/r"), MODEL);
    fs::write(&path, content("other")).unwrap();
    assert_holds(world.hub.pull(&remote("o/r"), |_| {}), MODEL);
}

#[test]
fn pull_updates_what_changed_and_keeps_the_old_version_until_then() {
    let world = World::checkpoint();
    let old = world.fetch("o/r").unwrap();
    world.repo.lock().unwrap().commit = "b".repeat(40);
    world.put(CHECKPOINT[4], content("new"));
    world.twist_downloads(|_, _| Reply::new(503, ""));
    assert_says(world.hub.pull(&remote("o/r"), |_| {}), "HTTP 503");
    assert_eq!(world.fetch("o/r").unwrap(), old);

    world.twist(|_, reply| reply);
    world.server.requests();
    assert_eq!(world.hub.pull(&remote("o/r"), |_| {}).unwrap(), world.snapshot());
    assert_eq!(world.server.ranges().len(), 1);
    assert_holds(world.fetch_offline("o/r").map(|folder| folder.join(CHECKPOINT[4])), "new");
    assert_eq!(world.listed().len(), 1);
}

#[test]
fn a_type_stays_cached_when_another_comes_from_a_newer_commit() {
    let world = World::new(&[MODEL, Q8]);
    world.fetch("o/r:Q8_0").unwrap();
    assert_says(world.fetch_offline("o/r"), "or use o/r:Q8_0");
    world.repo.lock().unwrap().commit = "b".repeat(40);
    world.fetch("o/r").unwrap();
    assert_holds(world.fetch_offline("o/r:Q8_0"), Q8);
}

#[test]
fn the_offline_variable_stops_every_request() {
    let world = World::new(&[MODEL]);
    let hub = Hub::from_vars(|name| (name == "HF_HUB_OFFLINE").then(|| "True".into()));
    let hub = hub.with_cache(world.scratch.path()).with_endpoint(&world.server.url);
    assert_says(hub.fetch(&remote("o/r"), |_| {}), "offline mode is on");
    assert_says(hub.pull(&remote("o/r"), |_| {}), "offline mode is on");
    assert_says(hub.fetch(&remote(&format!("{}/m.gguf", world.server.url)), |_| {}), "offline mode is on");
    assert!(world.server.requests().is_empty());
}

/// Leaves files as an older huggingface_hub does without symbolic links: in the snapshot, with no blob and no listing.
fn plant(world: &World, files: &[&str]) {
    fs::create_dir_all(world.snapshot()).unwrap();
    fs::create_dir_all(world.folder().join("refs")).unwrap();
    fs::write(world.folder().join("refs/main"), "a".repeat(40)).unwrap();
    for file in files {
        let bytes = world.repo.lock().unwrap().files[*file].clone();
        fs::write(world.snapshot().join(file), bytes).unwrap();
    }
}

#[test]
fn another_tools_download_is_used_when_whole_and_completed_when_not() {
    let world = World::checkpoint();
    plant(&world, &CHECKPOINT);
    world.fetch("o/r").unwrap();
    assert!(world.server.requests().is_empty());

    for file in CHECKPOINT {
        let world = World::checkpoint();
        plant(&world, &CHECKPOINT);
        fs::remove_file(world.snapshot().join(file)).unwrap();
        let could_be_absent = ["chat_template.jinja", "generation_config.json"].contains(&file);
        assert_eq!(world.fetch_offline("o/r").is_ok(), could_be_absent, "{file}");
        assert_eq!(tree(&world.fetch("o/r").unwrap()), CHECKPOINT);
        assert_eq!(world.server.ranges().len(), 1);
    }

    let world = World::new(&[MODEL, Q8]);
    plant(&world, &[Q8]);
    assert_holds(world.fetch_offline("o/r:Q8_0"), Q8);
    assert_holds(world.fetch("o/r"), MODEL);
}

#[test]
fn list_and_remove_work_by_type_or_by_repository() {
    let world = World::new(&[MODEL, Q8, "m-F16.gguf"]);
    assert!(world.listed().is_empty());
    world.fetch("o/r").unwrap();
    world.fetch("o/r:Q8_0").unwrap();
    world.twist_downloads(|number, reply| if number == 0 { reply.cut(1000) } else { Reply::new(503, "") });
    world.fetch("o/r:F16").unwrap_err();
    let expected = [("o/r:F16", 1000, false), ("o/r:Q4_K_M", 5000, true), ("o/r:Q8_0", 5000, true)];
    assert_eq!(world.listed(), expected.map(|(name, bytes, complete)| (name.to_owned(), bytes, complete)));

    assert_eq!(world.hub.remove(&remote("o/r:F16")).unwrap(), 1000);
    assert_eq!(world.hub.remove(&remote("o/r:q8_0")).unwrap(), 5000);
    assert_says(world.hub.remove(&remote("o/r:Q4_K")), "not in the cache");
    assert_holds(world.fetch_offline("o/r"), MODEL);
    assert_eq!(world.hub.remove(&remote("o/r")).unwrap(), 5000);
    assert!(!world.folder().exists());
    assert_says(world.hub.remove(&remote("o/r")), "not in the cache");
    assert_says(world.hub.remove(&Reference::local(world.scratch.path()).unwrap()), "local path");
}

#[test]
fn every_listed_name_fetches_and_removes_its_own_model() {
    let world = World::checkpoint();
    for name in [MODEL, "a-Q8_0.gguf", "b-Q8_0.gguf"] {
        world.put(name, content(name));
    }
    for suffix in [MODEL, "a-Q8_0.gguf", "b-Q8_0.gguf", "config.json"] {
        world.fetch(&format!("o/r:{suffix}")).unwrap();
    }
    let models = world.hub.list().unwrap();
    assert_eq!(models.len(), 4);
    for model in models {
        assert_eq!(world.fetch_offline(&model.reference.to_string()).unwrap(), model.path);
        assert_eq!(world.hub.remove(&model.reference).unwrap(), model.bytes);
    }
    assert!(!world.folder().exists());
}

#[test]
fn removing_a_checkpoint_s_template_leaves_its_weights() {
    let world = World::checkpoint();
    let snapshot = world.fetch("o/r").unwrap();
    world.hub.remove(&remote("o/r:chat_template.jinja")).unwrap();
    assert_eq!(tree(&snapshot), CHECKPOINT[1..]);
    assert_holds(Ok(snapshot.join(CHECKPOINT[3])), CHECKPOINT[3]);
}

#[cfg(unix)]
#[test]
fn bytes_that_something_else_uses_are_not_removed() {
    let world = World::new(&[MODEL]);
    world.put(Q8, content(MODEL));
    world.fetch("o/r").unwrap();
    world.fetch("o/r:Q8_0").unwrap();
    assert_eq!(world.hub.remove(&remote("o/r:Q8_0")).unwrap(), 0);
    assert_holds(world.fetch_offline("o/r"), MODEL);

    let root = world.scratch.path().join("hub");
    fs::create_dir_all(root.join("blobs/ab")).unwrap();
    fs::write(root.join("blobs/ab/abcd"), "shared").unwrap();
    for repo in ["models--o--one/blobs", "models--o--two/blobs"] {
        fs::create_dir_all(root.join(repo)).unwrap();
        std::os::unix::fs::symlink("../../blobs/ab/abcd", root.join(repo).join("etag")).unwrap();
    }
    assert_eq!(world.hub.remove(&remote("o/one")).unwrap(), 0);
    assert_eq!(world.hub.remove(&remote("o/two")).unwrap(), 6);
    assert!(tree(&root.join("blobs")).is_empty());
}
