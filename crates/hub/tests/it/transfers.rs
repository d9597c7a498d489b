use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use puna_hub::{Event, HubError, Retry};

use crate::mock::*;

fn with_partial(bytes: &[u8]) -> World {
    let world = World::new(&[MODEL]);
    let blobs = world.folder().join("blobs");
    fs::create_dir_all(&blobs).unwrap();
    fs::write(blobs.join(format!("{}.incomplete", blob_name(MODEL, &content(MODEL)))), bytes).unwrap();
    world
}

#[test]
fn a_partial_file_is_resumed_and_progress_starts_from_it() {
    let world = with_partial(&content(MODEL)[..1234]);
    let mut events = Vec::new();
    assert_holds(world.hub.fetch(&remote("o/r"), |event| events.push(format!("{event:?}"))), MODEL);
    assert_eq!(world.server.ranges(), ["bytes=1234-"]);
    let (file, total) = (MODEL, Some(5000));
    let shown = |events: [Event; 2]| events.map(|event| format!("{event:?}"));
    assert!(events.starts_with(&shown([Event::Verifying { file }, Event::Started { file, done: 1234, total }])));
    assert!(events.ends_with(&shown([Event::Advanced { file, done: 5000, total }, Event::Finished { file }])));
}

#[test]
fn a_partial_file_that_is_whole_damaged_or_too_long_ends_right() {
    let whole = content(MODEL);
    for (partial, ranges) in [(&whole[..], &[][..]), (&[7; 100], &["bytes=100-", ""]), (&[7; 6000], &[""])] {
        let world = with_partial(partial);
        assert_holds(world.fetch("o/r"), MODEL);
        assert_eq!(world.server.ranges(), ranges);
    }
}

#[test]
fn a_server_that_ignores_or_garbles_ranges_still_gives_the_file() {
    let elsewhere = Reply::new(206, &content(MODEL)[10..]).with("content-range", "bytes 10-4999/5000");
    for first in [Reply::new(200, content(MODEL)), Reply::new(416, ""), elsewhere] {
        let world = with_partial(&content(MODEL)[..1000]);
        world.twist_downloads(move |number, reply| if number == 0 { first.clone() } else { reply });
        assert_holds(world.fetch("o/r"), MODEL);
    }
}

#[test]
fn wrong_bytes_are_never_cached_whatever_the_listing_says() {
    for (name, bare) in [(MODEL, false), (MODEL, true), ("notes.txt", false), ("notes.txt", true)] {
        let world = World::new(&[name]);
        world.repo.lock().unwrap().bare = bare;
        world.twist_downloads(|_, mut reply| {
            reply.body[4000] ^= 1;
            reply
        });
        assert!(matches!(world.fetch(&format!("o/r:{name}")), Err(HubError::Corrupt { .. })));
        assert!(tree(&world.folder().join("blobs")).is_empty() && tree(&world.snapshot()).is_empty());
        world.twist(|_, reply| reply);
        assert_holds(world.fetch(&format!("o/r:{name}")), name);
        assert_eq!(tree(&world.folder().join("blobs")), [blob_name(name, &content(name))]);
    }
}

#[test]
fn without_any_hash_the_length_is_checked() {
    let world = World::new(&[MODEL]);
    world.repo.lock().unwrap().bare = true;
    let mut short = true;
    world.twist(move |request, mut reply| {
        reply.headers.remove("etag");
        if request.is_download() && std::mem::take(&mut short) {
            reply.headers.remove("content-length");
            reply.body.truncate(3000);
        }
        reply
    });
    assert_holds(world.fetch("o/r"), MODEL);
    assert_eq!(world.server.ranges(), ["", "bytes=3000-"]);
}

#[test]
fn a_web_page_is_refused_and_costs_no_downloaded_byte() {
    let world = with_partial(&content(MODEL)[..1000]);
    let page = || Reply::new(200, "\n<!DOCTYPE html><title>Sign in</title>");
    world.twist(move |_, _| page());
    assert_says(world.fetch("o/r"), "an HTML page");
    world.twist_downloads(move |_, _| page());
    assert_says(world.fetch("o/r"), "an HTML page");
    world.twist(|_, reply| reply);
    world.server.requests();
    assert_holds(world.fetch("o/r"), MODEL);
    assert_eq!(world.server.ranges(), ["bytes=1000-"]);
}

#[test]
fn failures_are_retried_with_growing_pauses_and_then_reported() {
    let world = World::new(&[MODEL]);
    world.twist(|_, _| Reply::new(503, ""));
    let hub = world.hub.clone().with_retry(Retry { attempts: 4, first_delay: Duration::from_millis(1), ..QUICK });
    let mut pauses = Vec::new();
    let result = hub.fetch(&remote("o/r"), |event| {
        if let Event::Retrying { cause: "HTTP 503", delay, .. } = event {
            pauses.push(delay.as_millis());
        }
    });
    assert_says(result, "try again later");
    assert_eq!((pauses, world.server.requests().len()), (vec![1, 2, 4], 4));

    world.twist(|_, _| Reply::new(429, "").with("retry-after", 3600));
    assert_says(world.fetch("o/r"), "limits requests");
    assert_eq!(world.server.requests().len(), 1);
}

#[test]
fn a_server_that_always_breaks_at_the_same_place_is_given_up_on() {
    let world = World::new(&[MODEL]);
    world.twist_downloads(|_, _| Reply::new(200, content(MODEL)).cut(1000));
    assert_says(world.fetch("o/r"), "run again to resume");
}

#[test]
fn a_stalled_download_is_resumed() {
    let world = World::new(&[MODEL]);
    world
        .twist_downloads(|_, reply| if reply.status == 200 { Reply { stall: true, ..reply.cut(1000) } } else { reply });
    let hub = world.hub.clone().with_retry(Retry { attempts: 100, stall_timeout: Duration::from_millis(200), ..QUICK });
    assert_holds(hub.fetch(&remote("o/r"), |_| {}), MODEL);
    assert_eq!(world.server.ranges().last().unwrap(), "bytes=1000-");
}

#[test]
fn a_second_download_waits_says_so_and_reuses_the_first() {
    let world = World::new(&[MODEL]);
    for text in ["o/r".into(), format!("{}/o/r/resolve/{}/{MODEL}", world.server.url, "a".repeat(40))] {
        let (hub, reference) = (&world.hub, &remote(&text));
        thread::scope(|scope| {
            let mut second = None;
            let first = hub.fetch(reference, |event| {
                let Event::Started { .. } = event else { return };
                let (waiting, is_waiting) = mpsc::channel();
                second = Some(scope.spawn(move || {
                    hub.fetch(reference, |event| waiting.send(event == Event::Waiting { file: MODEL }).unwrap())
                }));
                assert!(is_waiting.recv().unwrap());
                assert!(matches!(hub.remove(reference), Err(HubError::Busy { .. })));
            });
            assert_holds(first, MODEL);
            assert_holds(second.unwrap().join().unwrap(), MODEL);
        });
        assert_eq!(world.server.ranges().len(), 1);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_named() {
    let world = with_partial(b"");
    let blobs = world.folder().join("blobs");
    let partial = blobs.join(&tree(&blobs)[0]);
    fs::remove_file(&partial).unwrap();
    std::os::unix::fs::symlink("/dev/full", partial).unwrap();
    assert_says(world.fetch("o/r"), "the disk is full");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_download_that_keeps_gaining_survives_any_number_of_breaks(cuts in prop::collection::vec(256..900usize, 0..12)) {
        let world = World::new(&[MODEL]);
        world.twist_downloads(move |number, reply| reply.cut(cuts.get(number).copied().unwrap_or(usize::MAX)));
        assert_holds(world.fetch("o/r"), MODEL);
        prop_assert!(world.server.ranges()[1..].iter().all(|range| !range.is_empty()));
    }
}
