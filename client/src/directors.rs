//! The directors of one site, and which of them answered last.

use std::sync::{Mutex, MutexGuard, PoisonError};

use url::Url;

use crate::Error;

const DIRECTORS: usize = 16;

pub(crate) struct Directors(Mutex<Vec<Url>>);

/// Reads one URL, or several with commas between them.
pub fn parse_urls(text: &str) -> Result<Vec<Url>, Error> {
    let parse = |part: &str| {
        let wrong =
            |_| Error::Settings(format!("`{part}` is not a URL like https://director:7443"));
        part.trim().parse().map_err(wrong)
    };
    text.split(',').map(parse).collect()
}

pub(crate) fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether a secret can be sent there: it has TLS, or is on this machine.
pub fn is_guarded(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_local(url)
}

impl Directors {
    pub(crate) fn new(urls: &[Url]) -> Result<Self, Error> {
        if let Some(url) = urls.iter().find(|it| !is_guarded(it)) {
            let why = "must start with https://, or with http:// on loopback";
            return Err(Error::Settings(format!("the director's URL, {url}, {why}")));
        }
        if !(1..=DIRECTORS).contains(&urls.len()) {
            return Err(Error::Settings(format!("give from 1 to {DIRECTORS} directors' URLs")));
        }
        Ok(Self(Mutex::new(urls.to_vec())))
    }

    fn all(&self) -> MutexGuard<'_, Vec<Url>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn current(&self) -> Url {
        self.all()[0].clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.all().len()
    }

    /// Turns to the next, unless another request has done so already. A standby's word on who
    /// leads is only one more to try, since that one may just have died.
    pub(crate) fn pass_over(&self, failed: &Url, leader: Option<&str>) {
        let mut all = self.all();
        let named = leader.and_then(|it| it.parse().ok()).filter(|it: &Url| it.scheme() == "https");
        if let Some(leader) = named.filter(|it| !all.contains(it) && all.len() < DIRECTORS) {
            all.insert(1, leader);
        }
        if all[0] == *failed {
            all.rotate_left(1);
        }
    }
}
