//! The keys of a pool that say where its scripts and files are.

use std::path::Path;

use super::script::{Layout, top_folders};
use super::settings::Written;
use crate::units::Invalid;
use crate::webroot::{self, Links};

impl Written {
    pub(super) fn layout(&self, folder: &Path) -> Result<Layout, Invalid> {
        let root = self.root.as_ref().ok_or_else(|| Invalid::new("", "needs a `root`"))?;
        let root = webroot::folder("root", folder, root)?;
        let below_root = |key: &str, path: &String| {
            let path = crate::request::normalise_path(format!("/{path}").as_bytes());
            path.ok_or_else(|| Invalid::new(key, "must be a path below the root"))
        };
        let mut layout = Layout {
            root,
            index: self.index.clone(),
            front_controller: self
                .front_controller
                .as_ref()
                .map(|path| below_root("front_controller", path))
                .transpose()?,
            extensions: self.extensions.iter().map(|extension| extension.trim_start_matches('.').into()).collect(),
            no_exec: self
                .no_exec
                .iter()
                .map(|path| below_root("no_exec", &format!("{path}/")))
                .collect::<Result<_, _>>()?,
            front_controller_only: self.front_controller_only,
            links: Links::new(self.follow_symlinks, Links::Files),
            locked_folders: top_folders(),
            linkless_at: Default::default(),
        };
        layout.bar_link_targets();
        webroot::check_index(&self.index)?;
        let has_entry = !self.front_controller_only || self.front_controller.is_some();
        Invalid::unless(has_entry, "front_controller_only", "needs a `front_controller`")?;
        let message = "must be a file below the root, with one of the `extensions`, and outside `no_exec`";
        Invalid::unless(
            layout.front_controller.is_none() || layout.front_script().is_some(),
            "front_controller",
            message,
        )?;
        Ok(layout)
    }
}
