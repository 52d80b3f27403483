//! The user and group that a process runs as.

use std::ffi::CString;

use anyhow::Context;
use nix::unistd::{self, Group, User};
use serde::{Deserialize, Serialize};

use crate::units::Invalid;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub user: u32,
    pub group: u32,
    /// Present if this is not the user that the gateway was started as.
    name: Option<String>,
}

impl Credentials {
    pub fn current() -> Self {
        Self { user: unistd::geteuid().as_raw(), group: unistd::getegid().as_raw(), name: None }
    }

    /// Looks up names or numbers. What is not given stays as it is, but another user brings their own group.
    pub fn with(&self, user: Option<&str>, group: Option<&str>) -> Result<Self, Invalid> {
        let mut credentials = self.clone();
        if let Some(user) = user {
            let found = user.parse().map_or_else(|_| User::from_name(user), |uid: u32| User::from_uid(uid.into()));
            let found =
                found.ok().flatten().ok_or_else(|| Invalid::new("user", format!("there is no user `{user}`")))?;
            if found.uid.as_raw() != credentials.user {
                credentials = Self { user: found.uid.as_raw(), group: found.gid.as_raw(), name: Some(found.name) };
            }
        }
        if let Some(group) = group {
            let found = group.parse().map_or_else(|_| Group::from_name(group), |gid: u32| Group::from_gid(gid.into()));
            let found =
                found.ok().flatten().ok_or_else(|| Invalid::new("group", format!("there is no group `{group}`")))?;
            credentials.group = found.gid.as_raw();
        }
        Ok(credentials)
    }

    pub fn is_root(&self) -> bool {
        self.user == 0
    }

    /// Becomes this user and group, for good.
    pub fn assume(&self) -> anyhow::Result<()> {
        let assume = || {
            if let Some(name) = self.name.as_ref().filter(|_| unistd::geteuid().as_raw() != self.user) {
                unistd::initgroups(&CString::new(name.as_str())?, self.group.into())?;
            }
            unistd::setgid(self.group.into())?;
            anyhow::Ok(unistd::setuid(self.user.into())?)
        };
        let user = self.name.clone().unwrap_or_else(|| self.user.to_string());
        assume().with_context(|| format!("cannot become user {user}, group {}, which takes root", self.group))
    }
}
