//! Finding the records of the backends that a folder stands for.

use std::path::{Path, PathBuf};

use super::record::Record;
use crate::text::{ReadError, read_text};
use crate::{cdktf, terragrunt};

/// Why `backend` names no store. No message has a backend's settings.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(
        "the url is \"backend\", but init has recorded no backend in {0:?}; run init in a stack with an s3, gcs, \
        azurerm or pg backend, or give a store's URL"
    )]
    Missing(PathBuf),
    #[error(
        "the url is \"backend\", but keylatch cannot lock in the {kind:?} backend of {folder:?}; \
        use an s3, gcs, azurerm or pg backend, or give a store's URL"
    )]
    Unsuited { folder: PathBuf, kind: String },
    #[error(
        "the url is \"backend\", but {:?} and {:?} have their state in different places; \
        run this in one of them, or give a store's URL",
        .0[0], .0[1]
    )]
    Several([PathBuf; 2]),
    #[error("the url is \"backend\", but {0:?} is not valid JSON; run init again")]
    Damaged(PathBuf),
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// The stack that a command is about.
#[derive(Debug, Clone, Default)]
pub struct Stack {
    pub folder: PathBuf,
    pub saved_plan: Option<PathBuf>,
}

impl Stack {
    /// The backend that Terraform would use here. Terragrunt and CDKTF run it in folders of their own,
    /// so a unit or a project stands for each of those that has been through `init`.
    pub(super) fn records(&self) -> Result<Vec<Record>, BackendError> {
        let in_plan = |plan: &PathBuf| Record::from_plan(plan, &self.folder);
        if let Some(record) = self.saved_plan.as_ref().and_then(in_plan) {
            return Ok(vec![record]);
        }
        // A unit can have a `.terraform` of its own left over. If that disagrees, neither is trusted.
        let mut records = Vec::from_iter(recorded_by_init(&self.folder)?);
        for folder in self.inner_folders() {
            records.extend(recorded_by_init(&folder)?);
        }
        Ok(records)
    }

    /// The folders in which Terragrunt or CDKTF runs Terraform, if this is a unit or a project.
    pub fn inner_folders(&self) -> Vec<PathBuf> {
        let mut folders = terragrunt::folders_in_copies_of(&self.folder);
        folders.extend(cdktf::stacks_of(&self.folder));
        folders
    }

    /// The inner folders that have been through `init`. Only these can have made a plan.
    pub fn initialized_inner_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.inner_folders();
        folders.retain(|folder| data_folder(folder).is_dir());
        folders
    }
}

fn data_folder(stack: &Path) -> PathBuf {
    let data = std::env::var_os("TF_DATA_DIR").filter(|data| !data.is_empty());
    stack.join(data.unwrap_or(".terraform".into()))
}

fn recorded_by_init(folder: &Path) -> Result<Option<Record>, BackendError> {
    let path = data_folder(folder).join("terraform.tfstate");
    if !path.exists() {
        return Ok(None);
    }
    Record::from_init(&read_text(&path)?, folder).map_err(|_| BackendError::Damaged(path))
}
