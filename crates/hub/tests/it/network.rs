use std::fs;

use puna_hub::Hub;

use crate::mock::*;

fn hub_with(world: &World, vars: &[(&str, &str)]) -> Hub {
    let defaults = [("HF_ENDPOINT", world.server.url.as_str()), ("HF_HOME", world.scratch.path().to_str().unwrap())];
    Hub::from_vars(|name| Some(vars.iter().chain(&defaults).find(|var| var.0 == name)?.1.into())).with_retry(QUICK)
}

fn tokens(server: &Server) -> Vec<String> {
    let requests = server.requests().into_iter();
    let mut tokens: Vec<_> = requests.map(|request| request.header("authorization").unwrap_or("none").into()).collect();
    tokens.dedup();
    tokens
}

#[test]
fn the_token_comes_from_the_variable_or_else_the_stored_file() {
    let world = World::new(&[MODEL]);
    let sent = |hub: Hub| hub.pull(&remote("o/r"), |_| {}).map(|_| tokens(&world.server));
    assert_eq!(sent(hub_with(&world, &[])).unwrap(), ["none"]);
    fs::write(world.scratch.path().join("token"), "stored\n").unwrap();
    assert_eq!(sent(hub_with(&world, &[("HF_TOKEN", "")])).unwrap(), ["Bearer stored"]);
    assert_eq!(sent(hub_with(&world, &[("HF_TOKEN", "given")])).unwrap(), ["Bearer given"]);
    assert_eq!(sent(hub_with(&world, &[]).with_token("")).unwrap(), ["none"]);
    assert_says(sent(hub_with(&world, &[("HF_TOKEN", "a\r\nx-other: b")])), "HF_TOKEN is not usable");
    assert!(!format!("{:?}", world.hub.clone().with_token("secret")).contains("secret"));
}

#[test]
fn the_token_follows_a_redirect_on_the_hub_and_no_other() {
    let world = World::new(&[MODEL]);
    let storage = Server::new(|request| Reply::file(request, &content(MODEL)).with("etag", "f".repeat(64)));
    let signed = format!("{}/blob?signature=a%2Fb", storage.url);
    world.repo.lock().unwrap().bare = true;
    world.twist(move |request, reply| match request.target.as_str() {
        "/moved" => Reply::new(302, "")
            .with("location", &signed)
            .with("x-linked-etag", blob_name(MODEL, &content(MODEL)))
            .with("x-linked-size", 5000),
        target if target.contains("/resolve/") => Reply::new(307, "").with("location", "/moved"),
        _ => reply,
    });
    assert_holds(world.hub.clone().with_token("secret").fetch(&remote("o/r"), |_| {}), MODEL);
    assert_eq!(tokens(&world.server), ["Bearer secret"]);
    let requests = storage.requests();
    assert_eq!((requests.len(), requests[0].target.as_str()), (1, "/blob?signature=a%2Fb"));
    assert_eq!(requests[0].header("authorization"), None);
}

#[test]
fn a_url_gets_the_token_only_if_it_is_on_the_hub() {
    let world = World::new(&[MODEL]);
    let on_hub = format!("{}/o/r/resolve/{}/{MODEL}", world.server.url, "a".repeat(40));
    let hub = world.hub.clone().with_token("secret");
    assert_holds(hub.fetch(&remote(&on_hub), |_| {}), MODEL);
    assert_eq!(tokens(&world.server), ["Bearer secret"]);

    let other = Server::new(move |_| Reply::new(302, "").with("location", &on_hub));
    assert_holds(hub.fetch(&remote(&format!("{}/m.gguf", other.url)), |_| {}), MODEL);
    assert_eq!([tokens(&other), tokens(&world.server)], [["none"], ["none"]]);
}

#[test]
fn bad_redirects_end_with_an_error() {
    let world = World::new(&[MODEL]);
    for (location, words) in [("/again", "more than 10 redirects"), ("file:///m.gguf", "no valid http")] {
        world.twist(move |_, _| Reply::new(302, "").with("location", location));
        assert_says(world.fetch("o/r"), words);
    }
}

#[test]
fn a_refusal_names_its_cause_and_cure_and_is_not_retried() {
    let world = World::new(&[MODEL]);
    for (status, code, token, words) in [
        (401, "RepoNotFound", "", "does not exist or is private (HTTP 401); check the name, and set HF_TOKEN"),
        (404, "RepoNotFound", "t", "does not exist or is private (HTTP 404)"),
        (401, "", "t", "rejected the token"),
        (403, "", "t", "a token that may read it"),
        (401, "GatedRepo", "", "gated; accept its terms at http://"),
        (403, "GatedRepo", "t", "gated; accept its terms at http://"),
    ] {
        world.twist(move |_, _| Reply::new(status, "").with("x-error-code", code));
        assert_says(world.hub.clone().with_token(token).fetch(&remote("o/r"), |_| {}), words);
        assert_eq!(world.server.requests().len(), 1);
    }
    assert_says(world.hub.clone().with_endpoint("hub.test").fetch(&remote("o/r"), |_| {}), "HF_ENDPOINT");
}

#[test]
fn a_proxy_carries_requests_unless_the_host_is_exempt() {
    let world = World::new(&[MODEL]);
    let proxy = Server::proxy_to(&world.server);
    let address = proxy.url.replace("://", "://user:pass@");
    let pull = |vars: &[(&str, &str)]| hub_with(&world, vars).pull(&remote("o/r"), |_| {});
    for name in ["HTTP_PROXY", "http_proxy", "ALL_PROXY"] {
        assert_holds(pull(&[(name, &address), ("HF_TOKEN", "secret")]), MODEL);
        let tunnels = proxy.requests();
        assert_eq!(tunnels.len(), world.server.requests().len());
        assert_eq!(format!("http://{}", tunnels[0].target), world.server.url);
        assert_eq!(tunnels[0].header("proxy-authorization"), Some("Basic dXNlcjpwYXNz"));
        assert_eq!(tunnels[0].header("authorization"), None);
    }
    assert_holds(pull(&[("HTTPS_PROXY", &address)]), MODEL);
    assert_holds(pull(&[("ALL_PROXY", &address), ("NO_PROXY", "other.test, 127.0.0.1")]), MODEL);
    assert!(proxy.requests().is_empty());
    assert_says(pull(&[("HTTP_PROXY", "not a proxy")]), "HTTP_PROXY is not usable");
}
