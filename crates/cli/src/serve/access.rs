//! The flags that say where the server listens, and who may call it.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use puna_server::{Access, Listener};

use crate::text;

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// The address to listen on; 0.0.0.0 is all, and a path that ends in .sock is a Unix socket
    #[arg(long, env = "LLAMA_ARG_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 is any that is free
    #[arg(long, env = "LLAMA_ARG_PORT", default_value = "8080")]
    port: u16,
    /// Require one of these keys [env: LLAMA_API_KEY or LLAMA_ARG_API_KEY]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    api_key: Vec<String>,
    /// Or one of the lines of this file
    #[arg(long, env = "LLAMA_ARG_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, env = "LLAMA_ARG_SSL_CERT_FILE", value_name = "FILE", requires = "ssl_key_file")]
    ssl_cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "LLAMA_ARG_SSL_KEY_FILE", value_name = "FILE", requires = "ssl_cert_file")]
    ssl_key_file: Option<PathBuf>,
    /// Let web pages from these origins call, as in https://app.example; * is all
    #[arg(long, env = "PUNA_ALLOW_ORIGIN", value_name = "ORIGIN,...", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// On loopback, also answer to these host names, as behind a proxy; * is all
    #[arg(long, env = "PUNA_ALLOW_HOST", value_name = "NAME,...", value_delimiter = ',')]
    allow_host: Vec<String>,
}

impl AccessArgs {
    pub fn listen(&self) -> Result<Listener> {
        Ok(Listener::bind(&self.host, self.port, self.ssl_cert_file.as_deref().zip(self.ssl_key_file.as_deref()))?)
    }

    pub fn access(&self) -> Result<Access> {
        let variables = ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY"]
            .map(env::var_os)
            .into_iter()
            .flatten()
            .filter(|_| self.api_key.is_empty());
        let lists: Vec<_> =
            variables.map(|list| list.to_string_lossy().into_owned()).chain(self.api_key.clone()).collect();
        let file = self.api_key_file.as_deref().map(text::read).transpose()?;
        let lines = file.iter().flat_map(|file| file.lines()).filter(|line| !line.starts_with('#'));
        let keys =
            lists.iter().flat_map(|list| list.split(',')).chain(lines).map(str::trim).filter(|key| !key.is_empty());
        let keys: Vec<_> = keys.map(String::from).collect();
        // A script whose variable is unset must not leave the server open.
        ensure!(
            !keys.is_empty() || (lists.is_empty() && file.is_none()),
            "the API key is empty; give one, or remove its flag or variable"
        );
        ensure!(keys.iter().all(|key| key.is_ascii()), "an API key has characters that no header can carry; use ASCII");
        Ok(Access { keys, origins: self.allow_origin.clone(), hosts: self.allow_host.clone() })
    }
}
