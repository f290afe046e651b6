//! Where this process runs, as others see it in its claims.

use crate::store::variable;

/// A machine, and the CI job on it if there is one.
pub struct Origin {
    pub host: String,
    pub job: Option<String>,
}

/// For each CI service, the variables that name the job and the commit.
const SERVICES: [(&str, &str); 8] = [
    ("GITHUB_RUN_ID", "GITHUB_SHA"),
    ("CI_JOB_URL", "CI_COMMIT_SHA"),
    ("BUILDKITE_BUILD_URL", "BUILDKITE_COMMIT"),
    ("CIRCLE_BUILD_URL", "CIRCLE_SHA1"),
    ("BUILD_URL", "GIT_COMMIT"),
    ("BUILD_BUILDID", "BUILD_SOURCEVERSION"),
    ("BITBUCKET_BUILD_NUMBER", "BITBUCKET_COMMIT"),
    ("CODEBUILD_BUILD_ID", "CODEBUILD_RESOLVED_SOURCE_VERSION"),
];

impl Origin {
    pub fn here() -> Self {
        Self {
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            job: job(),
        }
    }

    /// Who runs this process and where, for a message to someone else.
    pub fn with_user(&self) -> String {
        let user = ["USER", "LOGNAME", "USERNAME"]
            .into_iter()
            .find_map(variable);
        let who = user.unwrap_or_else(|| format!("process {}", std::process::id()));
        match &self.job {
            Some(job) => format!("{who} on {} ({job})", self.host),
            None => format!("{who} on {}", self.host),
        }
    }
}

fn job() -> Option<String> {
    let (job, commit) = SERVICES.iter().find(|(job, _)| variable(job).is_some())?;
    let job = github_run().or_else(|| variable(job))?;
    match variable(commit) {
        Some(commit) => Some(format!("job {job}, commit {commit:.12}")),
        None => Some(format!("job {job}")),
    }
}

fn github_run() -> Option<String> {
    let server = variable("GITHUB_SERVER_URL")?;
    let repository = variable("GITHUB_REPOSITORY")?;
    let run = variable("GITHUB_RUN_ID")?;
    Some(format!("{server}/{repository}/actions/runs/{run}"))
}
