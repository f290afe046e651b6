//! The addresses of each of Azure's clouds.

use crate::object::settings::{Settings, SettingsError};

pub struct Cloud {
    /// The end of the names of its storage accounts.
    pub suffix: &'static str,
    /// Where its users log in.
    pub authority: &'static str,
    pub resource_manager: &'static str,
}

impl Cloud {
    pub fn of(settings: &Settings) -> Result<Self, SettingsError> {
        let name = settings.setting("environment", &["ARM_ENVIRONMENT"]);
        match name.unwrap_or("public").to_lowercase().as_str() {
            "public" | "global" => Ok(Self {
                suffix: "core.windows.net",
                authority: "https://login.microsoftonline.com",
                resource_manager: "https://management.azure.com",
            }),
            "usgovernment" => Ok(Self {
                suffix: "core.usgovcloudapi.net",
                authority: "https://login.microsoftonline.us",
                resource_manager: "https://management.usgovcloudapi.net",
            }),
            "china" => Ok(Self {
                suffix: "core.chinacloudapi.cn",
                authority: "https://login.chinacloudapi.cn",
                resource_manager: "https://management.chinacloudapi.cn",
            }),
            _ => Err(SettingsError::BadValue {
                name: "ARM_ENVIRONMENT, or environment,",
                allowed: "public, usgovernment or china",
            }),
        }
    }
}
