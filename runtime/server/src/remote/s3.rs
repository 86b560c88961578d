//! An S3 client, set up as AWS's own tools are: by the environment, and then by a profile in the
//! shared files.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, Certificate, ClientOptions, RetryConfig};

use super::Url;
use super::failure::{Failure, invalid};

type Environment = BTreeMap<String, String>;
/// A cause, and its fix.
type Refusal = (String, &'static str);

/// Rides out throttling, and gives up on a dead server within seconds. The library's own tries for 3 minutes.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(2), base: 3.0 },
    max_retries: 6,
    retry_timeout: Duration::from_secs(15),
};

pub(super) fn client(url: &Url) -> io::Result<AmazonS3> {
    // It fails only if the provider is there already.
    #[expect(deprecated, reason = "the other provider takes minutes to build, and CMake")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let text =
        |(name, value): (std::ffi::OsString, std::ffi::OsString)| name.into_string().ok().zip(value.into_string().ok());
    let environment = std::env::vars_os().filter_map(text).filter(|(_, value)| !value.is_empty()).collect();
    let builder =
        settings(&environment).map_err(|(cause, hint)| invalid(format!("cannot reach {url}: {cause}"), Some(hint)))?;
    let built = builder.with_bucket_name(&url.authority).with_retry(RETRIES).build();
    built.map_err(|error| Failure::from(error).of("reach", url))
}

fn settings(environment: &Environment) -> Result<AmazonS3Builder, Refusal> {
    let profile = profile(environment)?;
    let has_own_keys = environment.contains_key("AWS_ACCESS_KEY_ID");
    let from_profile = profile.into_iter().filter(|(name, _)| match name.as_str() {
        "aws_access_key_id" | "aws_secret_access_key" | "aws_session_token" => !has_own_keys,
        "region" => !environment.contains_key("AWS_DEFAULT_REGION"),
        name => matches!(name, "endpoint_url" | "role_arn" | "web_identity_token_file"),
    });
    let own = environment.iter().filter(|(name, _)| name.starts_with("AWS_"));
    let all = from_profile.chain(own.map(|(name, value)| (name.to_ascii_lowercase(), value.clone())));
    let plain = AmazonS3Builder::new().with_client_options(connection(environment)?);
    let builder = all.fold(plain, |builder, (name, value)| match name.parse() {
        Ok(key) => builder.with_config(key, value),
        Err(_) => builder,
    });

    let has = |key| builder.get_config_value(&key).is_some();
    let is_true = |name| environment.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let has_credentials = has(Key::AccessKeyId)
        || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile)
        || is_true("AWS_SKIP_SIGNATURE");
    // Without any, the library asks the machine's metadata service. Its keys are for AWS alone, and
    // are not those of a profile that was asked for.
    let is_elsewhere = has(Key::Endpoint) || has(Key::S3Endpoint);
    if !has_credentials
        && (is_elsewhere || environment.contains_key("AWS_PROFILE") || is_true("AWS_EC2_METADATA_DISABLED"))
    {
        let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket; \
                    for single sign-on, `aws configure export-credentials --format env` gives the keys";
        return Err(("there are no credentials for S3".into(), hint));
    }
    Ok(builder)
}

fn connection(environment: &Environment) -> Result<ClientOptions, Refusal> {
    // An endpoint that is written with http:// is meant so.
    let options = ClientOptions::new().with_allow_http(true);
    let Some(file) = environment.get("AWS_CA_BUNDLE") else { return Ok(options) };
    let authorities = std::fs::read(file).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
    let authorities =
        authorities.ok_or_else(|| (format!("cannot read certificates from {file}"), "check AWS_CA_BUNDLE"))?;
    Ok(authorities.into_iter().fold(options, ClientOptions::with_root_certificate))
}

/// The chosen profile's entries in the configuration file, and then in the credentials file.
fn profile(environment: &Environment) -> Result<Vec<(String, String)>, Refusal> {
    let chosen = environment.get("AWS_PROFILE");
    let (name, mut entries) = (chosen.map_or("default", String::as_str), Vec::new());
    for (variable, usual) in [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")] {
        let in_home = || environment.get("HOME").map(|home| PathBuf::from(home).join(usual));
        let file = environment.get(variable).map(PathBuf::from).or_else(in_home);
        let text = file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
        let mut is_ours = false;
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                is_ours = title.trim().trim_start_matches("profile ").trim() == name;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_ours) {
                entries.push((key.trim().to_ascii_lowercase(), value.trim().to_owned()));
            }
        }
    }
    match chosen.is_some() && entries.is_empty() {
        true => Err((format!("there is no AWS profile named {name}"), "see ~/.aws/credentials, or unset AWS_PROFILE")),
        false => Ok(entries),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_goes_before_a_profile_and_other_servers_never_get_the_machines_keys() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        let keys = "[default]\naws_access_key_id=one\n[etl]\r\naws_access_key_id = two\r\naws_session_token = t==\r\n";
        std::fs::write(home.path().join(".aws/credentials"), keys).unwrap();
        std::fs::write(home.path().join(".aws/config"), "[profile etl]\nregion = eu-north-1\n[profile sso]\nx=1")
            .unwrap();
        let chosen = |more: &[(&str, &str)]| {
            let given = [("HOME", home.path().to_str().unwrap()), ("AWS_ENDPOINT_URL", "http://127.0.0.1:1")];
            let builder =
                settings(&given.iter().chain(more).map(|&(name, value)| (name.into(), value.into())).collect());
            let values = |builder: AmazonS3Builder| {
                [Key::AccessKeyId, Key::Token, Key::Region]
                    .map(|key| builder.get_config_value(&key).unwrap_or_default())
                    .join("|")
            };
            builder.map_or_else(|(cause, _)| cause, values)
        };
        assert_eq!(chosen(&[]), "one||");
        assert_eq!(chosen(&[("AWS_PROFILE", "etl")]), "two|t==|eu-north-1");
        assert_eq!(chosen(&[("AWS_PROFILE", "etl"), ("AWS_ACCESS_KEY_ID", "own"), ("AWS_REGION", "r")]), "own||r");
        assert_eq!(chosen(&[("AWS_PROFILE", "typo")]), "there is no AWS profile named typo");
        assert_eq!(chosen(&[("AWS_PROFILE", "sso")]), "there are no credentials for S3");
        assert_eq!(chosen(&[("HOME", "/nonexistent")]), "there are no credentials for S3");
    }
}
