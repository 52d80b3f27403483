//! Parses a form as PHP does, for workers that are handed its fields and its uploads ready made.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use hyper::Method;
use hyper::header::CONTENT_TYPE;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::array::Array;
use super::multipart::{Content, Head, Parts};
use crate::request::{DiskRoom, Hold, Refusal, Request, form, off_worker, percent};
use crate::units::{KIB, MIB};

/// What a field takes beyond its bytes, for each level of its name.
const LEVEL_SIZE: usize = 256;
/// What `Parts` holds of a body that is in a file.
const READING: usize = 512 * KIB;
/// How much the escapes of control bytes may add to a form. A worker reads all of it within its `memory_limit`.
const MAX_ESCAPES: usize = 4 * MIB;
/// PHP's `UPLOAD_ERR_*`.
const LARGER_THAN_FORM_SAYS: u8 = 2;
const PARTIAL: u8 = 3;
const NO_FILE: u8 = 4;

/// PHP's settings of the same names, and who must be able to read the uploads.
pub struct Rules {
    /// Names that collide in PHP's hash table take quadratic time, so this is what protects a worker.
    pub max_input_vars: usize,
    /// RoadRunner's library opens every upload, and dies if it runs out of descriptors.
    pub max_file_uploads: usize,
    pub user: u32,
}

pub struct Form {
    /// JSON objects.
    pub fields: Vec<u8>,
    pub uploads: Option<Box<RawValue>>,
    pub folder: Option<UploadFolder>,
    pub memory: Hold,
}

/// It is deleted with what the app has left in it.
pub struct UploadFolder {
    folder: TempDir,
    room: DiskRoom,
}

struct Parser<'a> {
    rules: &'a Rules,
    fields: Array,
    uploads: Array,
    field_count: usize,
    file_count: usize,
    /// What is left of `MAX_ESCAPES`.
    slack: usize,
    /// From the form's `MAX_FILE_SIZE`.
    max_file: Option<u64>,
    folder: Option<UploadFolder>,
    memory: Hold,
}

/// `None` if the body is no form. PHP reads only a POST's, and frameworks add encoded forms for the other methods.
pub async fn parse(request: &Request, rules: &Rules) -> Result<Option<Form>, Refusal> {
    let (method, media_type) = (&request.head.method, request.header(CONTENT_TYPE));
    let kind = media_type.split(|byte| b";, ".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
    let mut parser = Parser {
        rules,
        fields: Array::default(),
        uploads: Array::default(),
        field_count: 0,
        file_count: 0,
        slack: MAX_ESCAPES,
        max_file: None,
        folder: None,
        memory: request.link.account.buffers.hold(),
    };
    let writes = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    match &kind[..] {
        b"multipart/form-data" if method == Method::POST => {
            let Some(parts) = Parts::new(&request.body, media_type) else { return Ok(None) };
            parser.memory.grow(READING.min(request.body.length() as usize))?;
            parser.read_parts(parts).await?;
        }
        b"application/x-www-form-urlencoded" if writes.contains(method) => parser.read_encoded(request).await?,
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

impl Parser<'_> {
    /// Text is held twice: parsed, and as JSON, where a rare control byte takes six.
    fn charge(&mut self, text: &[u8]) -> Result<(), Refusal> {
        let escapes = 5 * text.iter().filter(|&&byte| byte < b' ' && !b"\t\r\n".contains(&byte)).count();
        self.slack = self.slack.checked_sub(escapes).ok_or(Refusal::FormTooLarge)?;
        self.memory.grow(2 * text.len() + escapes)
    }

    /// PHP would drop the fields past its limit, and the app would save half a form.
    fn count(&mut self, name: &[u8]) -> Result<(), Refusal> {
        self.field_count += 1;
        if self.field_count > self.rules.max_input_vars + self.file_count {
            return Err(Refusal::FormTooLarge);
        }
        self.memory.grow(LEVEL_SIZE * (1 + name.iter().filter(|&&byte| byte == b'[').take(64).count()))?;
        self.charge(name)
    }

    async fn read_encoded(&mut self, request: &Request) -> Result<(), Refusal> {
        self.memory.grow(request.body.length() as usize)?;
        let body = match request.body.file() {
            Some(file) => file.read(0..file.length()).await?,
            None => request.body.bytes().clone(),
        };
        for (name, value) in form::split(&body).filter(|field| !field.is_empty()).map(form::name_and_value) {
            let (name, value) = (percent::decode(name), percent::decode(value.unwrap_or_default()));
            self.count(&name)?;
            self.charge(&value)?;
            self.fields.set(&name, String::from_utf8_lossy(&value).into());
        }
        self.memory.shrink(body.len());
        Ok(())
    }

    /// As in PHP, a body that breaks off still gives the parts before that.
    async fn read_parts(&mut self, mut parts: Parts) -> Result<(), Refusal> {
        while let Some(head) = parts.next().await? {
            self.file_count += usize::from(head.file_name.as_ref().is_some_and(|name| !name.is_empty()));
            if self.file_count > self.rules.max_file_uploads {
                return Err(Refusal::FormTooLarge);
            }
            self.count(&head.name)?;
            if head.file_name.is_some() {
                let upload = self.read_upload(&head, &mut parts).await?;
                self.uploads.set(&head.name, upload);
            } else {
                self.read_field(&head.name, &mut parts).await?;
            }
        }
        Ok(())
    }

    async fn read_field(&mut self, name: &[u8], parts: &mut Parts) -> Result<(), Refusal> {
        let mut value = Vec::new();
        while let Content::More(bytes) = parts.content().await? {
            self.charge(&bytes)?;
            value.extend_from_slice(&bytes);
        }
        let value = String::from_utf8_lossy(&value);
        if name.eq_ignore_ascii_case(b"MAX_FILE_SIZE") {
            self.max_file = value.trim().parse().ok().filter(|&size| size > 0);
        }
        self.fields.set(name, value.into());
        Ok(())
    }

    async fn read_upload(&mut self, head: &Head, parts: &mut Parts) -> Result<Value, Refusal> {
        let sent_name = head.file_name.as_deref().unwrap_or_default();
        self.charge(&[sent_name, &head.media_type].concat())?;
        let name = String::from_utf8_lossy(sent_name.rsplit(|byte| b"/\\".contains(byte)).next().unwrap_or_default());
        let failed = |error: u8| Ok(json!({"name": name, "mime": "", "size": 0, "error": error, "tmpName": ""}));
        if sent_name.is_empty() {
            return failed(NO_FILE);
        }
        let (folder, user, mut size) = (self.folder.take(), self.rules.user, 0);
        let (folder, path, file) = off_worker(move || create_file(folder, user)).await?;
        let (folder, file) = (self.folder.insert(folder), Arc::new(file));
        loop {
            let bytes = match parts.content().await? {
                Content::More(bytes) => bytes,
                Content::End => break,
                Content::BrokenOff => return failed(PARTIAL),
            };
            size += bytes.len() as u64;
            if self.max_file.is_some_and(|most| size > most) {
                return failed(LARGER_THAN_FORM_SAYS);
            }
            folder.room.grow(bytes.len() as u64)?;
            let file = file.clone();
            off_worker(move || (&*file).write_all(&bytes)).await?;
        }
        let media_type = String::from_utf8_lossy(&head.media_type);
        Ok(json!({"name": name, "mime": media_type, "size": size, "error": 0, "tmpName": path.to_string_lossy()}))
    }
}

/// A server that has dropped root cannot give a file away. So for another user the folder can be entered but not
/// listed, and a file's name, which only its worker is told, is the key to it.
fn create_file(uploads: Option<UploadFolder>, user: u32) -> io::Result<(UploadFolder, PathBuf, File)> {
    let is_own = user == rustix::process::geteuid().as_raw();
    let [folder_mode, file_mode] = if is_own { [0o700, 0o600] } else { [0o733, 0o644] };
    let uploads = match uploads {
        Some(uploads) => uploads,
        None => UploadFolder { folder: TempDir::with_prefix("beacongate-upload-")?, room: DiskRoom::default() },
    };
    std::fs::set_permissions(uploads.folder.path(), Permissions::from_mode(folder_mode))?;
    let path = uploads.folder.path().join(format!("{:032x}", rand::random::<u128>()));
    let file = File::create_new(&path)?;
    file.set_permissions(Permissions::from_mode(file_mode))?;
    Ok((uploads, path, file))
}
