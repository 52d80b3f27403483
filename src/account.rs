//! The user and group that a process runs as.

use std::ffi::CString;

use anyhow::Context;
use nix::unistd::{self, Gid, Group, Uid, User};

use crate::units::Invalid;

#[derive(Clone)]
pub struct Account {
    pub user: Uid,
    pub group: Gid,
    name: Option<String>,
}

impl Account {
    /// Looks up names or numbers. What is not given stays as it is, but a user brings their own group.
    pub fn find(user: Option<&str>, group: Option<&str>) -> Result<Self, Invalid> {
        let mut account = Self { user: unistd::geteuid(), group: unistd::getegid(), name: None };
        if let Some(user) = user {
            let found = user.parse().map_or_else(|_| User::from_name(user), |uid: u32| User::from_uid(uid.into()));
            let found =
                found.ok().flatten().ok_or_else(|| Invalid::new("user", format!("there is no user `{user}`")))?;
            if found.uid != account.user {
                account = Self { user: found.uid, group: found.gid, name: Some(found.name) };
            }
        }
        if let Some(group) = group {
            let found = group.parse().map_or_else(|_| Group::from_name(group), |gid: u32| Group::from_gid(gid.into()));
            account.group =
                found.ok().flatten().ok_or_else(|| Invalid::new("group", format!("there is no group `{group}`")))?.gid;
        }
        Ok(account)
    }

    /// Becomes this account, for good.
    pub fn assume(&self) -> anyhow::Result<()> {
        let assume = || {
            if let Some(name) = &self.name {
                unistd::initgroups(&CString::new(name.as_str())?, self.group)?;
            }
            unistd::setgid(self.group)?;
            anyhow::Ok(unistd::setuid(self.user)?)
        };
        let user = self.name.clone().unwrap_or_else(|| self.user.to_string());
        assume().with_context(|| format!("cannot become user {user}, group {}, which takes root", self.group))
    }
}
