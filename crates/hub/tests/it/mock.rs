//! A small HTTP server, a hub on top of it, and a proxy.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use puna_hub::{Hub, HubError, Reference, Retry};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;
use tempfile::TempDir;

pub const QUICK: Retry = Retry { attempts: 3, first_delay: Duration::ZERO, stall_timeout: Duration::from_secs(60) };
pub const MODEL: &str = "m-Q4_K_M.gguf";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    headers: BTreeMap<String, String>,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let (method, rest) = first.split_once(' ')?;
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers = lines.filter_map(header).collect();
        Some(Self { method: method.into(), target: rest.split(' ').next()?.into(), headers })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn is_download(&self) -> bool {
        self.method == "GET" && !self.target.starts_with("/api/")
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
    /// Sends only this much of the body.
    pub cut: Option<usize>,
    /// Keeps the connection open and silent afterwards.
    pub stall: bool,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let length = body.len();
        Self { status, body, ..Self::default() }.with("content-length", length)
    }

    /// Serves `bytes`, honouring `Range`.
    pub fn file(request: &Request, bytes: &[u8]) -> Self {
        let range = request.header("range").and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-'));
        match range.map(|from| from.parse::<usize>().unwrap()) {
            None => Self::new(200, bytes),
            Some(from) if from >= bytes.len() => Self::new(416, ""),
            Some(from) => Self::new(206, &bytes[from..])
                .with("content-range", format!("bytes {from}-{}/{}", bytes.len() - 1, bytes.len())),
        }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }

    pub fn cut(self, bytes: usize) -> Self {
        Self { cut: Some(bytes.min(self.body.len())), ..self }
    }

    fn write(&self, request: &Request, mut stream: &TcpStream) -> io::Result<()> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        stream.write_all(format!("HTTP/1.1 {} Mock\r\nconnection: close\r\n{headers}\r\n", self.status).as_bytes())?;
        if request.method != "HEAD" {
            stream.write_all(&self.body[..self.cut.unwrap_or(self.body.len())])?;
        }
        if self.stall {
            io::copy(&mut stream, &mut io::sink())?;
        }
        Ok(())
    }
}

pub struct Server {
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn new(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::raw(move |request, stream| handler(request).write(request, &stream))
    }

    /// A proxy that tunnels every `CONNECT` to `upstream`, whichever host was asked for.
    pub fn proxy_to(upstream: &Server) -> Self {
        let address = upstream.url.strip_prefix("http://").unwrap().to_owned();
        Self::raw(move |_, mut client| {
            let mut server = TcpStream::connect(&address)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut server, &mut client)?;
            client.shutdown(Shutdown::Write)
        })
    }

    fn raw(serve: impl Fn(&Request, TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let (log, serve) = (server.log.clone(), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, serve) = (log.clone(), serve.clone());
                thread::spawn(move || {
                    let request = Request::read(&stream)?;
                    log.lock().unwrap().push(request.clone());
                    serve(&request, stream).ok()
                });
            }
        });
        server
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    /// The `Range` header of each download since the last call, empty where there was none.
    pub fn ranges(&self) -> Vec<String> {
        let downloads = self.requests().into_iter().filter(Request::is_download);
        downloads.map(|request| request.header("range").unwrap_or_default().to_owned()).collect()
    }
}

/// Changes the reply that a well-behaved hub would give.
type Twist = Box<dyn FnMut(&Request, Reply) -> Reply + Send>;

pub struct Repo {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// Leaves sizes and hashes out of the listing.
    pub bare: bool,
    twist: Twist,
}

impl Repo {
    fn answer(&self, request: &Request) -> Reply {
        let target = percent_encoding::percent_decode_str(&request.target).decode_utf8_lossy();
        if target == "/api/models/o/r/revision/main?blobs=true" {
            let sibling = |(name, bytes): (&String, &Vec<u8>)| match (self.bare, is_lfs(name)) {
                (true, _) => json!({"rfilename": name}),
                (_, false) => json!({"rfilename": name, "size": bytes.len(), "blobId": blob_name(name, bytes)}),
                (_, true) => json!({"rfilename": name, "size": bytes.len(), "blobId": blob_name("", b"pointer"),
                    "lfs": {"sha256": blob_name(name, bytes), "size": bytes.len(), "pointerSize": 134}}),
            };
            let siblings: Vec<_> = self.files.iter().map(sibling).collect();
            return Reply::new(200, json!({"sha": self.commit, "siblings": siblings}).to_string());
        }
        let name = target.strip_prefix(&format!("/o/r/resolve/{}/", self.commit));
        match name.and_then(|name| self.files.get_key_value(name)) {
            Some((name, bytes)) => Reply::file(request, bytes).with("etag", format!("\"{}\"", blob_name(name, bytes))),
            None => Reply::new(404, ""),
        }
    }
}

/// A hub with the one repository `o/r`, and an empty cache.
pub struct World {
    pub server: Server,
    pub repo: Arc<Mutex<Repo>>,
    pub scratch: TempDir,
    pub hub: Hub,
}

impl World {
    pub fn new(names: &[&str]) -> Self {
        let files = names.iter().map(|name| (name.to_string(), content(name))).collect();
        let repo = Repo { commit: "a".repeat(40), files, bare: false, twist: Box::new(|_, reply| reply) };
        let repo = Arc::new(Mutex::new(repo));
        let shared = repo.clone();
        let server = Server::new(move |request| {
            let mut repo = shared.lock().unwrap();
            let reply = repo.answer(request);
            (repo.twist)(request, reply)
        });
        let scratch = tempfile::tempdir().unwrap();
        let hub = Hub::new(scratch.path().join("hub")).with_endpoint(&server.url).with_retry(QUICK);
        Self { server, repo, scratch, hub }
    }

    /// A sharded safetensors checkpoint among files that running it does not need.
    pub fn checkpoint() -> Self {
        let world = Self::new(&[&CHECKPOINT[..], &UNNEEDED].concat());
        let index = json!({"weight_map": {"a": CHECKPOINT[3], "b": CHECKPOINT[4], "c": CHECKPOINT[4]}});
        world.put("model.safetensors.index.json", index.to_string());
        world
    }

    pub fn put(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.repo.lock().unwrap().files.insert(name.into(), bytes.into());
    }

    pub fn twist(&self, twist: impl FnMut(&Request, Reply) -> Reply + Send + 'static) {
        self.repo.lock().unwrap().twist = Box::new(twist);
    }

    /// Twists downloads only, which are numbered from 0.
    pub fn twist_downloads(&self, mut twist: impl FnMut(usize, Reply) -> Reply + Send + 'static) {
        let mut numbers = 0..;
        self.twist(
            move |request, reply| if request.is_download() { twist(numbers.next().unwrap(), reply) } else { reply },
        );
    }

    pub fn fetch(&self, text: &str) -> Result<PathBuf, HubError> {
        self.hub.fetch(&remote(text), |_| {})
    }

    pub fn fetch_offline(&self, text: &str) -> Result<PathBuf, HubError> {
        self.hub.clone().with_offline(true).fetch(&remote(text), |_| {})
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("hub/models--o--r")
    }

    pub fn snapshot(&self) -> PathBuf {
        self.folder().join("snapshots").join(&self.repo.lock().unwrap().commit)
    }

    pub fn listed(&self) -> Vec<(String, u64, bool)> {
        let models = self.hub.list().unwrap().into_iter();
        models.map(|model| (model.reference.to_string(), model.bytes, model.complete)).collect()
    }
}

pub const CHECKPOINT: [&str; 8] = [
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
];
const UNNEEDED: [&str; 6] = [
    "README.md",
    "consolidated.safetensors",
    "onnx/model.onnx",
    "original/config.json",
    "pytorch_model.bin",
    "vocab.json",
];

pub fn remote(text: &str) -> Reference {
    Reference::remote(text).unwrap()
}

/// 5000 bytes that start as a GGUF file does and differ by `seed`.
pub fn content(seed: &str) -> Vec<u8> {
    let noise = (0..).flat_map(|block| digest(&SHA256, format!("{seed}{block}").as_bytes()).as_ref().to_vec());
    b"GGUF".iter().copied().chain(noise).take(5000).collect()
}

fn is_lfs(name: &str) -> bool {
    name.ends_with(".gguf") || name.ends_with(".safetensors")
}

pub fn blob_name(name: &str, bytes: &[u8]) -> String {
    let git_blob = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
    let hash = if is_lfs(name) { digest(&SHA256, bytes) } else { digest(&SHA1_FOR_LEGACY_USE_ONLY, &git_blob) };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The sorted paths of the files beneath a folder.
pub fn tree(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(tree(&entry.path()).iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files.sort();
    files
}

#[track_caller]
pub fn assert_holds(path: Result<PathBuf, HubError>, seed: &str) {
    assert!(fs::read(path.unwrap()).unwrap() == content(seed), "the file is not {seed}");
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(result: Result<T, HubError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words) && !message.contains('\n'), "{message:?} lacks {words:?}");
}
