//! Finding the stacks of a CDKTF project, and the project of a stack.
//!
//! A stack can be synthesized outside its project, where no search upwards finds the project's files.
//! So `serialize` leaves a link beside the stack. The link has a path and no setting, and so no secret.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::processes;

const PROJECT_FILE: &str = "cdktf.json";
const STACK_FILES: [&str; 2] = ["cdk.tf.json", "cdk.tf"];
pub(crate) const LINK_FILE: &str = "keylatch.project.json";

/// The content of [`LINK_FILE`]. It is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Link {
    version: u32,
    /// In the file it starts at the stack's folder, so that the two can move together.
    pub project: PathBuf,
    /// Whether the project's files named a store when the stack was synthesized.
    pub has_url: bool,
}

impl Link {
    /// Both paths are canonical.
    pub fn write(stack: &Path, project: &Path, has_url: bool) -> io::Result<()> {
        let link = Self {
            version: 1,
            project: relative(stack, project),
            has_url,
        };
        std::fs::write(stack.join(LINK_FILE), serde_json::to_string(&link)?)
    }

    pub fn read(stack: &Path) -> io::Result<Option<Self>> {
        let mut link: Self = match std::fs::read(stack.join(LINK_FILE)) {
            Ok(bytes) => serde_json::from_slice(&bytes)?,
            Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(why) => return Err(why),
        };
        if link.version != 1 {
            return Err(io::Error::other("a newer keylatch wrote it"));
        }
        let project = stack.join(&link.project);
        link.project = dunce::canonicalize(&project).unwrap_or(project);
        Ok(Some(link))
    }
}

/// The way from one folder to another. It is absolute only if they are on different drives.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let mut way = PathBuf::new();
    for above in from.ancestors() {
        if let Ok(rest) = to.strip_prefix(above) {
            return way.components().chain(rest.components()).collect();
        }
        way.push(Component::ParentDir);
    }
    to.into()
}

/// For a stack that lies in no project and has no link: the project in which the command was started.
pub(crate) fn project_that_runs(stack: &Path) -> Option<PathBuf> {
    let is_project = |folder: &Path| folder.join(PROJECT_FILE).is_file();
    let is_stack = STACK_FILES.iter().any(|name| stack.join(name).is_file());
    if !is_stack || stack.ancestors().any(is_project) {
        return None;
    }
    let own = std::env::current_dir().ok();
    let inherited = std::env::var_os("PWD").map(PathBuf::from);
    let of_processes = processes::lineage().filter_map(|process| process.working_folder);
    let mut starts = own.into_iter().chain(of_processes).chain(inherited);
    dunce::canonicalize(starts.find(|folder| is_project(folder))?).ok()
}

/// The folders of the stacks, if `project` is a CDKTF project that has been synthesized.
pub(crate) fn stacks_of(project: &Path) -> Vec<PathBuf> {
    let Ok(bytes) = std::fs::read(project.join(PROJECT_FILE)) else {
        return Vec::new();
    };
    let settings: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let output = settings["output"].as_str().unwrap_or("cdktf.out");
    let entries = std::fs::read_dir(project.join(output).join("stacks"));
    let entries = entries.into_iter().flatten().flatten();
    let mut stacks = Vec::from_iter(entries.map(|entry| entry.path()));
    stacks.sort();
    stacks
}
