//! A message's text and images, from wherever the operator lets images come.

use std::cell::Cell;
use std::io::Read;
use std::path::{Component, Path, PathBuf, Prefix};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use puna::{Image, Part};
use puna_hub::PublicWeb;

use crate::app::App;
use crate::error::Result;
use crate::fields::Field;

/// These are for one request.
const MOST_IMAGES: usize = 256;
const MOST_FETCHED_BYTES: usize = 32 << 20;
const FETCHING_TIME: Duration = Duration::from_secs(20);

const LENIENT: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const BASE64: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT);

static WEB: LazyLock<PublicWeb> = LazyLock::new(PublicWeb::default);

/// Where images may come from, besides the request itself.
#[derive(Clone, Default)]
pub struct MediaSources {
    /// The folder in which `file://` addresses lie, with its links resolved.
    pub folder: Option<PathBuf>,
    /// Whether public web addresses are fetched.
    pub allows_urls: bool,
}

/// Reads one request's images, within the limits on them.
pub struct Media<'a> {
    pub app: &'a App,
    count: Cell<usize>,
    bytes_left: Cell<usize>,
    began: Instant,
}

/// Adds a part, with a line break between two texts.
pub fn push_part(parts: &mut Vec<Part>, part: Part) {
    if let (Some(Part::Text(last)), Part::Text(_)) = (parts.last_mut(), &part) {
        last.push('\n');
    }
    parts.push(part);
}

impl<'a> Media<'a> {
    pub fn new(app: &'a App) -> Self {
        Self { app, count: Cell::new(0), bytes_left: Cell::new(MOST_FETCHED_BYTES), began: Instant::now() }
    }

    /// A string, or a list of images and of text parts whose type is one of `kinds`.
    pub fn content(&self, content: &Field, kinds: &[&'static str]) -> Result<Vec<Part>> {
        if !content.value.is_array() {
            return Ok(vec![Part::Text(content.content(kinds)?)]);
        }
        let mut parts = Vec::new();
        for item in content.items()? {
            push_part(&mut parts, self.part(&item, kinds)?);
        }
        Ok(parts)
    }

    /// An image in any of the three APIs' forms, or else text.
    pub fn part(&self, part: &Field, kinds: &[&'static str]) -> Result<Part> {
        let (address, source) = (part.get("image_url"), part.get("source"));
        Ok(match part.get("type").need::<&str>()? {
            "image_url" | "input_image" => {
                part.refuse(&[("file_id", "send the image as a data URL")])?;
                Part::Image(self.at(&if address.value.is_object() { address.get("url") } else { address })?)
            }
            "image" => Part::Image(match source.get("type").one_of(&["base64", "url"])? {
                "url" => self.at(&source.get("url"))?,
                _ => self.encoded(&source.get("data"))?,
            }),
            _ => Part::Text(part.part_text(kinds)?.into()),
        })
    }

    /// An image in base64.
    pub fn encoded(&self, field: &Field) -> Result<Image> {
        self.image(field, || decode(field, field.need()?))
    }

    fn at(&self, field: &Field) -> Result<Image> {
        let (url, sources) = (field.need::<&str>()?, &self.app.config.media);
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        self.image(field, || match (&*scheme.to_ascii_lowercase(), &sources.folder) {
            ("data", _) => match rest.split_once(',') {
                Some((kind, data)) if kind.to_ascii_lowercase().ends_with(";base64") => decode(field, data),
                _ => Err(field.fail("is not in base64; write it as data:image/png;base64,...")),
            },
            ("http" | "https", _) if sources.allows_urls => {
                let patience = FETCHING_TIME.saturating_sub(self.began.elapsed());
                let fetched = WEB.get(url, self.bytes_left.get(), patience);
                self.charge(
                    field,
                    fetched.map_err(|error| field.fail(format_args!("{error}; send the image as a data URL")))?,
                )
            }
            ("http" | "https", _) => {
                Err(field.fail("is a web address; send a data URL, or start the server with --allow-image-urls"))
            }
            ("file", Some(folder)) => {
                let name =
                    percent_encoding::percent_decode_str(rest.strip_prefix("//").unwrap_or(rest)).decode_utf8_lossy();
                // One answer for all, so that nothing is learnt about what lies outside.
                let path = Some(folder.join(&*name))
                    .filter(|path| path.starts_with(folder) || !is_on_share(path))
                    .and_then(|path| path.canonicalize().ok())
                    .filter(|path| path.starts_with(folder) && path.is_file());
                let mut bytes = Vec::new();
                let read =
                    |path| std::fs::File::open(path)?.take(self.bytes_left.get() as u64 + 1).read_to_end(&mut bytes);
                path.map(read)
                    .and_then(std::io::Result::ok)
                    .ok_or_else(|| field.fail("names no file within --media-path; check it"))?;
                self.charge(field, bytes)
            }
            ("file", None) => {
                Err(field.fail("is a file's address; send a data URL, or start the server with --media-path"))
            }
            _ => Err(field.fail("is not a data URL; write it as data:image/png;base64,...")),
        })
    }

    fn charge(&self, field: &Field, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let left = self.bytes_left.get().checked_sub(bytes.len());
        self.bytes_left
            .set(left.ok_or_else(|| field.fail("takes the request's images over 32 MiB; send smaller ones"))?);
        Ok(bytes)
    }

    /// Nothing is fetched for a request that must fail.
    fn image(&self, field: &Field, bytes: impl FnOnce() -> Result<Vec<u8>>) -> Result<Image> {
        let unusable = |error: puna::Error| field.fail(format_args!("is unusable, as {error}"));
        puna::internal::need_sight(&self.app.model).map_err(unusable)?;
        if self.count.replace(self.count.get() + 1) >= self.app.limit(MOST_IMAGES) {
            return Err(field.fail(format_args!("is past the limit of {MOST_IMAGES} images; send fewer")));
        }
        Image::from_bytes(bytes()?).map_err(unusable)
    }
}

/// Windows resolves such a path by logging in to the host that it names.
fn is_on_share(path: &Path) -> bool {
    let Some(Component::Prefix(prefix)) = path.components().next() else { return false };
    !matches!(prefix.kind(), Prefix::Disk(_) | Prefix::VerbatimDisk(_))
}

/// Tools break base64 into lines, and some use the alphabet for URLs.
fn decode(field: &Field, text: &str) -> Result<Vec<u8>> {
    let standard = |byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    let text: Vec<_> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(standard).collect();
    BASE64
        .decode(text)
        .map_err(|error| field.fail(format_args!("is not valid base64 ({error}); encode the file again")))
}
