//! `content = "static"`: the files below a folder.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hyper::header::CONTENT_TYPE;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::try_files::TryFiles;
use crate::content::{Answer, Surroundings, Visit};
use crate::os::Credentials;
use crate::os::opener::Opener;
use crate::request::Refusal;
use crate::units::{self, Invalid};
use crate::variables::Template;
use crate::webroot::{self, Found, Links, Root};

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    root: Option<PathBuf>,
    alias: Option<PathBuf>,
    #[serde(deserialize_with = "units::one_or_list")]
    #[default(vec!["index.html".into()])]
    index: Vec<String>,
    try_files: Option<Vec<String>>,
    follow_symlinks: Option<bool>,
}

/// What all static routes share: where relative paths start, and who reads the files.
pub struct Disk {
    config_folder: PathBuf,
    server: Credentials,
    opener: OnceCell<&'static Opener>,
}

impl Disk {
    pub fn new(config_folder: &Path, server: &Credentials) -> Self {
        Self { config_folder: config_folder.into(), server: server.clone(), opener: OnceCell::new() }
    }

    pub fn config_folder(&self) -> &Path {
        &self.config_folder
    }

    /// Present if a route needs it.
    pub fn into_opener(self) -> Option<&'static Opener> {
        self.opener.into_inner()
    }

    fn opener(&self) -> Result<&'static Opener, Invalid> {
        let reader = self.server.with(self.server.is_root().then_some("nobody"), None).map_err(|_| {
            Invalid::new("content", "root reads static files as `nobody`, who does not exist; set server.user")
        })?;
        Ok(self.opener.get_or_init(|| Box::leak(Box::new(Opener::new(&reader, &self.server)))))
    }
}

/// How a request's path becomes a name below the folder.
enum Mapping {
    Whole,
    /// What follows this prefix, which has no final `/`.
    After(Vec<u8>),
    /// Always this one.
    Fixed(Vec<u8>),
}

pub struct Static {
    folder: PathBuf,
    mapping: Mapping,
    index: Vec<String>,
    try_files: Option<TryFiles>,
    links: Links,
    opener: &'static Opener,
}

enum Choice {
    File(PathBuf),
    /// A folder with an index, named without its final slash.
    Folder,
    /// The path of an index file that is a script, which another route may run.
    Script(Vec<u8>),
    Barred,
}

impl Static {
    pub fn new(settings: Settings, route: &Surroundings) -> Result<Self, Invalid> {
        let base = &route.disk.config_folder;
        let (folder, mapping) = match (&settings.root, &settings.alias, route.prefix) {
            (Some(root), None, _) => (webroot::folder("root", base, root)?, Mapping::Whole),
            (None, Some(alias), Some(prefix)) => {
                let prefix = prefix.strip_suffix(b"/").unwrap_or(prefix);
                (webroot::folder("alias", base, alias)?, Mapping::After(prefix.into()))
            }
            (None, Some(alias), None) => {
                let file = base.join(alias);
                let parts = file.parent().zip(file.file_name()).filter(|_| file.is_file());
                let (folder, name) =
                    parts.ok_or_else(|| Invalid::new("alias", "must be a file, unless the route has a `prefix`"))?;
                (folder.into(), Mapping::Fixed([b"/", name.as_bytes()].concat()))
            }
            _ => return Err(Invalid::new("content", "a static route needs exactly one of `root` and `alias`")),
        };
        webroot::check_index(&settings.index)?;
        let try_files = settings.try_files.as_deref().map(TryFiles::parse).transpose();
        Ok(Self {
            folder,
            mapping,
            index: settings.index,
            try_files: try_files.map_err(|message| Invalid::new("try_files", message))?,
            links: Links::new(settings.follow_symlinks, Links::PublicFiles),
            opener: route.disk.opener()?,
        })
    }

    pub fn templates(&self) -> Vec<&Template> {
        self.try_files.iter().flat_map(TryFiles::templates).collect()
    }

    pub async fn respond(&self, mut visit: Visit<'_>) -> Result<Answer, Refusal> {
        visit.request.hold.resize(visit.request.hold.bytes().max(visit.request.size() + visit.intake.size()))?;
        if let Some((file, path)) = self.open_directly(&visit) {
            set_default_type(&mut visit, &path);
            return super::send(file, &path, visit.request, visit.reply).await;
        }
        let choice = Root::now(&self.folder, self.links).and_then(|root| match &self.try_files {
            Some(list) => list.paths(&visit).find_map(|path| self.try_path(&root, &path, &visit.request.path)),
            None => self.choose(&root, &visit.request.path),
        });
        match (choice, &self.try_files) {
            (Some(Choice::File(path)), _) => {
                set_default_type(&mut visit, &path);
                super::respond(self.opener, &path, visit.request, visit.reply).await
            }
            (Some(Choice::Folder), _) => Ok(super::redirect_into_folder(visit.request, visit.reply)),
            (Some(Choice::Script(path)), _) => {
                visit.request.path = path;
                Ok(Answer::Redirected)
            }
            (None, Some(list)) => list.fall_back(visit),
            (Some(Choice::Barred), _) | (None, None) => Err(Refusal::NotFound),
        }
    }

    /// As in nginx, `$uri` matches only a file, and `$uri/` only a folder.
    fn try_path(&self, root: &Root, path: &[u8], asked: &[u8]) -> Option<Choice> {
        match self.choose(root, path)? {
            Choice::Folder => None,
            Choice::File(_) | Choice::Script(_) if path.strip_suffix(b"/") == Some(asked) => Some(Choice::Folder),
            choice => Some(choice),
        }
    }

    /// The usual case in few system calls: the first path that is tried names a file, with no link below the folder.
    fn open_directly(&self, visit: &Visit) -> Option<((File, Metadata), PathBuf)> {
        let first = self.try_files.as_ref().map(|list| list.paths(visit).next());
        let name = self.name(first.as_ref().map_or(Some(&visit.request.path), Option::as_ref)?)?;
        let file = self.opener.is_own().then(|| webroot::open_plain(&self.folder, name))??;
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        Some(((file, metadata), OsStr::from_bytes(name).into()))
    }

    fn name<'a>(&'a self, path: &'a [u8]) -> Option<&'a [u8]> {
        match &self.mapping {
            Mapping::Whole => Some(path),
            Mapping::Fixed(name) => Some(name),
            // With the prefix `/img`, `/img../a` names nothing. A path of `try_files` need not have the prefix.
            Mapping::After(prefix) => match path.strip_prefix(&prefix[..]) {
                Some(rest) => matches!(rest, [] | [b'/', ..]).then_some(rest),
                None => Some(path),
            },
        }
    }

    fn choose(&self, root: &Root, path: &[u8]) -> Option<Choice> {
        let name = self.name(path)?;
        let send = |name: &[u8], way| root.sendable(name, &way, &[]).map_or(Choice::Barred, Choice::File);
        Some(match root.find(name) {
            Found::Absent => return None,
            Found::Barred => Choice::Barred,
            Found::File(way) => send(name, way),
            Found::Folder => match root.index_files(name, &self.index).next()? {
                _ if !name.ends_with(b"/") => Choice::Folder,
                (index, _) if webroot::is_source(&index, &[]) => Choice::Script([path, &index[name.len()..]].concat()),
                (index, way) => send(&index, way),
            },
        })
    }
}

fn set_default_type(visit: &mut Visit, path: &Path) {
    if let Some(default) = visit.default_type.filter(|_| mime_guess::from_path(path).is_empty()) {
        visit.reply.headers.entry(CONTENT_TYPE).or_insert_with(|| default.clone());
    }
}
