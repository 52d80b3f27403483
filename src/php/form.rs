//! Parses a form as PHP does, for workers that are handed its fields and its uploads ready made.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use hyper::Method;
use hyper::header::CONTENT_TYPE;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::array::Array;
use crate::request::{FileReader, Hold, Refusal, Request, form, off_worker, percent};

const MAX_FIELDS: usize = 1 << 16;
/// What a field takes beyond its bytes, for each level of its name.
const LEVEL_SIZE: usize = 256;
/// PHP's `UPLOAD_ERR_*`.
const LARGER_THAN_FORM_SAYS: u8 = 2;
const PARTIAL: u8 = 3;
const NO_FILE: u8 = 4;

pub struct Form {
    /// JSON objects.
    pub fields: Vec<u8>,
    pub uploads: Option<Box<RawValue>>,
    /// It is deleted with what the app has left in it.
    pub folder: Option<TempDir>,
    pub memory: Hold,
}

struct Parser {
    fields: Array,
    uploads: Array,
    count: usize,
    /// From the form's `MAX_FILE_SIZE`.
    max_file: Option<u64>,
    is_for_other_user: bool,
    folder: Option<TempDir>,
    memory: Hold,
}

/// `None` if the body is no form. PHP reads only a POST's, and frameworks add encoded forms for the other methods.
/// The uploads are left for `user` to read.
pub async fn parse(request: &Request, user: u32) -> Result<Option<Form>, Refusal> {
    let (method, media_type) = (&request.head.method, String::from_utf8_lossy(request.header(CONTENT_TYPE)));
    let is = |name: &str| media_type.split([';', ',', ' ']).next().is_some_and(|kind| kind.eq_ignore_ascii_case(name));
    let mut parser = Parser {
        fields: Array::default(),
        uploads: Array::default(),
        count: 0,
        max_file: None,
        is_for_other_user: user != rustix::process::geteuid().as_raw(),
        folder: None,
        memory: request.link.account.buffers.hold(),
    };
    let writes = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    match multer::parse_boundary(&media_type) {
        Ok(boundary) if method == Method::POST => parser.read_parts(request, boundary).await?,
        _ if is("application/x-www-form-urlencoded") && writes.contains(method) => parser.read_encoded(request).await?,
        _ => return Ok(None),
    }
    let Parser { fields, uploads, folder, memory, .. } = parser;
    // RoadRunner's library takes any array that has a `name` for an upload, and dies of it.
    if uploads.has_nested_key("name") {
        return Err(Refusal::BadUploadName);
    }
    let uploads = (!uploads.is_empty()).then(|| serde_json::value::to_raw_value(&uploads).expect("its keys are text"));
    let fields = serde_json::to_vec(&fields).expect("its keys are text");
    Ok(Some(Form { fields, uploads, folder, memory }))
}

impl Parser {
    /// A field is held twice: parsed, and as JSON.
    fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.memory.grow(2 * bytes)
    }

    fn count(&mut self, name: &[u8]) -> Result<(), Refusal> {
        self.count += 1;
        if self.count > MAX_FIELDS {
            return Err(Refusal::TooManyFields);
        }
        self.charge(name.len() + LEVEL_SIZE * (1 + name.iter().filter(|&&byte| byte == b'[').take(64).count()))
    }

    async fn read_encoded(&mut self, request: &Request) -> Result<(), Refusal> {
        self.charge(request.body.length() as usize)?;
        let body = match request.body.file() {
            Some(file) => file.read(0..file.length()).await?,
            None => request.body.bytes().clone(),
        };
        for (name, value) in form::split(&body).filter(|field| !field.is_empty()).map(form::name_and_value) {
            let name = percent::decode(name);
            self.count(&name)?;
            self.fields.set(&name, String::from_utf8_lossy(&percent::decode(value.unwrap_or_default())).into());
        }
        Ok(())
    }

    /// As in PHP, a body that breaks off still gives the parts before that.
    async fn read_parts(&mut self, request: &Request, boundary: String) -> Result<(), Refusal> {
        // The parser wants a stream that can cross threads, which a temporary file cannot.
        let (sender, receiver) = tokio::sync::mpsc::channel::<io::Result<Bytes>>(1);
        let chunks = stream::unfold(receiver, async |mut receiver| Some((receiver.recv().await?, receiver)));
        let feed = async move {
            let (mut chunk, mut file) = (request.body.bytes().clone(), request.body.file().map(FileReader::from));
            while sender.send(Ok(chunk)).await.is_ok()
                && let Some(reader) = file.as_mut().filter(|reader| !reader.is_done())
            {
                chunk = reader.next().await?;
            }
            Ok(())
        };
        let read = async {
            let mut parts = multer::Multipart::new(chunks, boundary);
            while let Ok(Some(part)) = parts.next_field().await {
                self.read_part(part).await?;
            }
            Ok(())
        };
        tokio::try_join!(feed, read).map(drop)
    }

    async fn read_part(&mut self, mut part: multer::Field<'_>) -> Result<(), Refusal> {
        let name = part.name().unwrap_or_default().to_owned();
        self.count(name.as_bytes())?;
        if part.file_name().is_some() {
            let upload = self.read_upload(part).await?;
            self.uploads.set(name.as_bytes(), upload);
            return Ok(());
        }
        let mut value = Vec::new();
        while let Ok(Some(chunk)) = part.chunk().await {
            self.charge(chunk.len())?;
            value.extend_from_slice(&chunk);
        }
        let value = String::from_utf8_lossy(&value);
        if name.eq_ignore_ascii_case("MAX_FILE_SIZE") {
            self.max_file = value.trim().parse().ok().filter(|&size| size > 0);
        }
        self.fields.set(name.as_bytes(), value.into());
        Ok(())
    }

    async fn read_upload(&mut self, mut part: multer::Field<'_>) -> Result<Value, Refusal> {
        let sent_name = part.file_name().unwrap_or_default();
        let name = sent_name.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
        let media_type = part.headers().get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let media_type = media_type.unwrap_or_default().split(';').next().unwrap_or_default().to_owned();
        self.charge(name.len() + media_type.len())?;
        let failed = |error: u8| Ok(json!({"name": name, "mime": "", "size": 0, "error": error, "tmpName": ""}));
        if sent_name.is_empty() {
            return failed(NO_FILE);
        }
        let (folder, is_for_other_user, mut size) = (self.folder.take(), self.is_for_other_user, 0);
        let (folder, path, file) = off_worker(move || create_file(folder, is_for_other_user)).await?;
        let file = Arc::new(file);
        self.folder = Some(folder);
        loop {
            let Ok(chunk) = part.chunk().await else { return failed(PARTIAL) };
            let Some(chunk) = chunk else { break };
            size += chunk.len() as u64;
            if self.max_file.is_some_and(|most| size > most) {
                return failed(LARGER_THAN_FORM_SAYS);
            }
            let file = file.clone();
            off_worker(move || (&*file).write_all(&chunk)).await?;
        }
        Ok(json!({"name": name, "mime": media_type, "size": size, "error": 0, "tmpName": path.to_string_lossy()}))
    }
}

/// A server that has dropped root cannot give a file away. So for another user the folder can be entered but not
/// listed, and a file's name, which only its worker is told, is the key to it.
fn create_file(folder: Option<TempDir>, is_for_other_user: bool) -> io::Result<(TempDir, PathBuf, File)> {
    let [folder_mode, file_mode] = if is_for_other_user { [0o733, 0o644] } else { [0o700, 0o600] };
    let folder = folder.map_or_else(|| TempDir::with_prefix("beacongate-upload-"), Ok)?;
    std::fs::set_permissions(folder.path(), Permissions::from_mode(folder_mode))?;
    let path = folder.path().join(format!("{:032x}", rand::random::<u128>()));
    let file = File::create_new(&path)?;
    file.set_permissions(Permissions::from_mode(file_mode))?;
    Ok((folder, path, file))
}
