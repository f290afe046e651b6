//! The processes that led to this one. Terragrunt and CDKTF do not tell Terraform where they were started.

use std::path::{Path, PathBuf};

pub(crate) struct Process {
    pub name: String,
    /// `None` for another user's process.
    pub working_folder: Option<PathBuf>,
    parent: PathBuf,
}

/// This process, its parent, and so on. Only Linux shows them.
pub(crate) fn lineage() -> impl Iterator<Item = Process> {
    let own = read(Path::new("/proc/self"));
    std::iter::successors(own, |process| read(&process.parent))
}

fn read(folder: &Path) -> Option<Process> {
    let status = std::fs::read_to_string(folder.join("status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    Some(Process {
        name: field("Name:")?.trim().into(),
        working_folder: std::fs::read_link(folder.join("cwd")).ok(),
        parent: Path::new("/proc").join(field("PPid:")?.trim()),
    })
}
