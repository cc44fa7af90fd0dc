//! Reading a service's resources, within limits. It sends nothing but GET.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::service::{Call, Service};
use crate::http::{Method, Reply};

const ROOT: &str = "/redfish/v1/";
/// In one walk, pages included.
const RESOURCES: usize = 20_000;
const PAGES: usize = 256;
/// Small controllers serve few connections.
const AT_ONCE: usize = 4;
/// A collection that changes while it is being read is read again.
const LISTINGS: usize = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Resource {
    pub(super) path: String,
    pub(super) etag: Option<String>,
    body: Value,
}

pub(super) fn link_to(path: &str) -> Value {
    json!({"@odata.id": path})
}

/// The last part of a path. It is unique in its collection, which an `Id` sometimes is not.
pub(super) fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn target(link: &Value) -> Option<String> {
    Some(link.get("@odata.id")?.as_str()?.trim_end_matches('/').to_owned())
}

/// Properties are named by JSON pointers.
impl Resource {
    fn new(path: &str, etag: Option<String>, body: Value) -> Self {
        let etag = etag.or_else(|| Some(body.get("@odata.etag")?.as_str()?.to_owned()));
        Self { path: path.to_owned(), etag, body }
    }

    pub(super) fn value(&self, at: &str) -> &Value {
        self.body.pointer(at).unwrap_or(&Value::Null)
    }

    pub(super) fn text(&self, at: &str) -> Option<&str> {
        self.value(at).as_str()
    }

    pub(super) fn number<T: TryFrom<u64>>(&self, at: &str) -> Option<T> {
        self.value(at).as_u64()?.try_into().ok()
    }

    pub(super) fn link(&self, at: &str) -> Option<String> {
        target(self.value(at))
    }

    pub(super) fn required_link(&self, at: &str) -> Result<String, String> {
        self.link(at).ok_or_else(|| format!("{} has no link to {}", self.path, leaf(at)))
    }

    /// An absent list is empty, but a malformed one is an error.
    pub(super) fn list(&self, at: &str) -> Result<&[Value], String> {
        match self.value(at) {
            Value::Null => Ok(&[]),
            Value::Array(items) => Ok(items),
            _ => Err(self.malformed(at)),
        }
    }

    pub(super) fn links(&self, at: &str) -> Result<Vec<String>, String> {
        self.list(at)?.iter().map(|it| target(it).ok_or_else(|| self.malformed(at))).collect()
    }

    /// Whether the service says that it is in the middle of a change.
    pub(super) fn is_changing(&self) -> bool {
        matches!(self.text("/Status/State"), Some("Starting" | "Updating" | "Deferring"))
    }

    /// A request that fails if the resource has changed since it was read.
    pub(super) fn call(&self, method: Method, body: Option<Value>) -> Call {
        Call { method, path: self.path.clone(), if_match: self.etag.clone(), body }
    }

    pub(super) fn malformed(&self, at: &str) -> String {
        format!("the {} of {} makes no sense", leaf(at), self.path)
    }
}

/// Runs a few at once, and keeps their order.
pub(super) async fn all<T>(
    work: Vec<impl Future<Output = Result<T, String>>>,
) -> Result<Vec<T>, String> {
    stream::iter(work).buffered(AT_ONCE).try_collect().await
}

/// One pass over a service, from its root.
pub(super) struct Walk<'a> {
    service: &'a Service,
    pub(super) root: Resource,
    expands: bool,
    seen: AtomicUsize,
}

impl<'a> Walk<'a> {
    pub(super) async fn begin(service: &'a Service) -> Result<Self, String> {
        let (root, seen) = Default::default();
        let walk = Self { service, root, expands: false, seen };
        let root = walk.get(ROOT).await?;
        let expands = root.value("/ProtocolFeaturesSupported/ExpandQuery/NoLinks") == true;
        Ok(Self { root, expands, ..walk })
    }

    /// For what is about to be changed: an expanded member may come without its ETag.
    pub(super) fn unexpanded(self) -> Self {
        Self { expands: false, ..self }
    }

    fn count(&self, more: usize) -> Result<(), String> {
        if self.seen.fetch_add(more, Ordering::Relaxed) + more > RESOURCES {
            return Err(format!("the service has more than the limit of {RESOURCES} resources"));
        }
        Ok(())
    }

    async fn fetch(&self, path: &str) -> Result<Reply, String> {
        self.count(1)?;
        self.service.send(&Call::new(Method::GET, path)).await.map_err(|why| why.to_string())
    }

    fn resource(&self, path: &str, reply: Reply) -> Result<Resource, String> {
        if reply.status != 200 {
            return Err(self.service.complaint(&Call::new(Method::GET, path), &reply));
        }
        let body = reply.body.filter(|it| target(it).is_some());
        let body = body.ok_or_else(|| format!("the reply to GET {path} is no Redfish resource"))?;
        Ok(Resource::new(path, reply.etag, body))
    }

    pub(super) async fn get(&self, path: &str) -> Result<Resource, String> {
        self.resource(path, self.fetch(path).await?)
    }

    /// None if there is no link, or nothing at its end.
    pub(super) async fn follow(&self, link: Option<String>) -> Result<Option<Resource>, String> {
        let Some(path) = link else { return Ok(None) };
        match self.fetch(&path).await? {
            Reply { status: 404 | 410, .. } => Ok(None),
            reply => self.resource(&path, reply).map(Some),
        }
    }

    /// Members as the pages give them, whole or as links, and whether that is all of them. A
    /// deletion between two pages hides a member. One page's count is too often wrong to be judged.
    async fn listing(&self, first: Resource) -> Result<(Vec<Resource>, bool), String> {
        let (path, mut page) = (first.path.clone(), first);
        let (mut members, mut listed, mut promised) = (Vec::new(), BTreeSet::new(), 0);
        for turned in 0..PAGES {
            promised = promised.max(page.number("/Members@odata.count").unwrap_or(0));
            let Some(Value::Array(items)) = page.body.get_mut("Members").map(Value::take) else {
                return Err(page.malformed("Members"));
            };
            self.count(items.len())?;
            for item in items {
                let member = target(&item).ok_or_else(|| page.malformed("Members"))?;
                if listed.insert(member.clone()) {
                    members.push(Resource::new(&member, None, item));
                }
            }
            match page.text("/Members@odata.nextLink") {
                Some(next) => page = self.get(next).await?,
                None => return Ok((members, turned == 0 || listed.len() >= promised)),
            }
        }
        Err(format!("{path} has more than the limit of {PAGES} pages"))
    }

    /// With its members' contents, if the service will give them in one reply.
    async fn first_page(&self, path: &str) -> Result<Resource, String> {
        if self.expands {
            let reply = self.fetch(&format!("{path}?$expand=.")).await?;
            if reply.status == 200 {
                return self.resource(path, reply);
            }
        }
        self.get(path).await
    }

    /// Every member or an error, because one that was missed could be a binding.
    pub(super) async fn members(&self, path: &str) -> Result<Vec<Resource>, String> {
        for _ in 0..LISTINGS {
            let (listed, is_all) = self.listing(self.first_page(path).await?).await?;
            let found = all(listed.into_iter().map(|it| self.whole(it)).collect()).await?;
            if is_all && found.iter().all(Option::is_some) {
                return Ok(found.into_iter().flatten().collect());
            }
        }
        Err(format!("{path} has members that it does not show"))
    }

    async fn whole(&self, member: Resource) -> Result<Option<Resource>, String> {
        if member.text("/@odata.type").is_some() && member.text("/Id").is_some() {
            return Ok(Some(member));
        }
        self.follow(Some(member.path)).await
    }

    /// Those that are linked to, and exist, though their collection leaves them out.
    pub(super) async fn unlisted(
        &self,
        listed: &[Resource],
        mut named: BTreeSet<String>,
    ) -> Result<Vec<Resource>, String> {
        for member in listed {
            named.remove(&member.path);
        }
        let found = all(named.into_iter().map(|it| self.follow(Some(it))).collect()).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The members of a collection that its owner need not have.
    pub(super) async fn children(&self, of: &Resource, at: &str) -> Result<Vec<Resource>, String> {
        match of.value(at) {
            Value::Null => Ok(Vec::new()),
            _ => self.members(&of.required_link(at)?).await,
        }
    }

    /// The member of one of the root's collections that the setting `key` names, or its only one.
    pub(super) async fn choose(
        &self,
        collection: &str,
        key: &str,
        wanted: Option<&str>,
    ) -> Result<Resource, String> {
        const SHOWN: usize = 16;
        let path = self.root.required_link(collection)?;
        let (members, is_all) = self.listing(self.get(&path).await?).await?;
        let names = || members.iter().take(SHOWN).map(|it| leaf(&it.path)).collect::<Vec<_>>();
        let found = match (wanted, &members[..]) {
            (_, []) => Err(format!("{path} is empty")),
            (Some(name), _) => (members.iter().find(|it| leaf(&it.path) == name))
                .ok_or_else(|| format!("there is no {key} {name}, only {}", names().join(", "))),
            (None, [only]) if is_all => Ok(only),
            (None, _) => Err(format!("set `{key}` to one of {}", names().join(", "))),
        };
        self.get(&found?.path).await
    }
}
