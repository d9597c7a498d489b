use puna_hub::Hub;

use crate::mock::*;

/// A world whose server answers every download with `serve`, and the address of a file on it.
fn serving(mut serve: impl FnMut(usize, &Request) -> Reply + Send + 'static) -> (World, String) {
    let (world, mut numbers) = (World::new(&[]), 0..);
    world.twist(move |request, _| serve(numbers.next().unwrap(), request));
    let url = format!("{}/files/m.gguf?key=secret", world.server.url);
    (world, url)
}

fn version(request: &Request, seed: &str) -> Reply {
    Reply::file(request, &content(seed)).with("etag", format!("\"{seed}\""))
}

#[test]
fn a_url_is_cached_listed_refreshed_and_removed() {
    let (world, url) = serving(|number, request| version(request, if number < 2 { "old" } else { "new" }));
    assert_holds(world.fetch(&url), "old");
    assert_holds(world.fetch(&url), "old");
    assert_eq!(world.server.requests().len(), 1);
    assert_holds(world.hub.pull(&remote(&url), |event| panic!("{event:?}")), "old");
    assert_holds(world.hub.pull(&remote(&url), |_| {}), "new");
    assert_eq!(world.listed(), [(url.clone(), 5000, true)]);
    assert_eq!(world.hub.remove(&remote(&url)).unwrap(), 5000);
    assert!(world.listed().is_empty());
}

#[test]
fn a_later_run_resumes_the_same_version() {
    let (world, url) = serving(|number, request| match number {
        0 => version(request, "one").cut(1000),
        1..4 => Reply::new(503, ""),
        _ => version(request, "one"),
    });
    world.fetch(&url).unwrap_err();
    assert_eq!(world.listed(), [(url.clone(), 1000, false)]);
    assert_holds(world.fetch(&url), "one");
    let last = world.server.requests().pop().unwrap();
    assert_eq!((last.header("range"), last.header("if-range")), (Some("bytes=1000-"), Some("\"one\"")));
}

#[test]
fn a_file_that_changed_is_never_spliced() {
    let honours_if_range = |_: &Request| Reply::new(200, content("new")).with("etag", "\"new\"");
    for second in [honours_if_range, |request: &Request| version(request, "new")] {
        let (world, url) =
            serving(move |n, request| if n == 0 { version(request, "old").cut(1000) } else { second(request) });
        assert_holds(world.fetch(&url), "new");
    }
    let (world, url) = serving(|number, request| match number {
        0 => Reply::file(request, &content("old")).cut(1000),
        _ => Reply::file(request, &content("new")),
    });
    assert_holds(world.fetch(&url), "new");
    assert_eq!(world.server.ranges(), ["", ""]);
}

#[test]
fn what_is_not_the_model_is_not_cached() {
    for (reply, words) in [
        (Reply::new(200, "<html>Sign in</html>"), "an HTML page"),
        (Reply::new(200, "version https://git-lfs.github.com/spec/v1\n"), "a Git LFS pointer"),
        (Reply::new(200, r#"{"error": "quota"}"#), "not GGUF"),
        (Reply::new(200, ""), "an empty answer"),
        (Reply::new(200, "GGUF").with("content-encoding", "gzip"), "compressed"),
        (Reply::new(404, ""), "HTTP 404"),
    ] {
        let (world, url) = serving(move |_, _| reply.clone());
        let result = Hub::new(world.scratch.path().join("hub")).fetch(&remote(&url), |_| {});
        assert!(!format!("{result:?}").contains("secret"));
        assert_says(result, words);
        assert!(world.listed().is_empty());
    }
}

#[test]
fn a_shards_url_brings_the_other_shards() {
    let (world, url) = serving(|_, request| Reply::new(200, content(&request.target)));
    let path = world.fetch(&url.replace("m.gguf", "m-00002-of-00002.gguf")).unwrap();
    assert_holds(Ok(path.with_file_name("m-00002-of-00002.gguf")), "/files/m-00002-of-00002.gguf?key=secret");
    assert_holds(Ok(path), "/files/m-00001-of-00002.gguf?key=secret");
}

#[test]
fn a_urls_file_name_stays_inside_the_cache() {
    let (world, url) = serving(|_, _| Reply::new(200, content("")));
    let path = world.fetch(&url.replace("m.gguf", "..%2F..%2F..%2F..%2Fm.gguf")).unwrap();
    assert!(path.canonicalize().unwrap().starts_with(world.scratch.path().join("hub").canonicalize().unwrap()));
}

#[test]
fn a_link_to_the_hubs_main_branch_shares_the_repositorys_cache() {
    let world = World::new(&[MODEL]);
    let path = world.fetch(&format!("{}/o/r/blob/main/{MODEL}?download=true", world.server.url)).unwrap();
    assert_eq!(world.fetch_offline("o/r").unwrap(), path);
}
