//! A fake service's resources, by path.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

pub(super) const ROOT: &str = "/redfish/v1";

#[derive(Clone, Default)]
pub(in crate::redfish) struct Pages(pub(in crate::redfish) BTreeMap<String, Value>);

/// Paths are written without the root.
pub(in crate::redfish) fn link(path: impl AsRef<str>) -> Value {
    json!({"@odata.id": format!("{ROOT}{}", path.as_ref())})
}

pub(super) fn unlink(link: &Value) -> Option<&str> {
    link["@odata.id"].as_str()?.strip_prefix(ROOT)
}

pub(super) fn etag(page: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    page.to_string().hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}

impl Pages {
    pub(super) fn root(&mut self, mut page: Value) {
        page["SessionService"] = link("/SessionService");
        page["Links"] = json!({"Sessions": link("/SessionService/Sessions")});
        page["RedfishVersion"] = "1.15.0".into();
        page["Id"] = "RootService".into();
        page["Name"] = "Root".into();
        page["@odata.id"] = format!("{ROOT}/").into();
        page["@odata.type"] = "#ServiceRoot.v1_15_0.ServiceRoot".into();
        self.0.insert(String::new(), page);
    }

    pub(super) fn collection(&mut self, path: &str, of: &str) {
        let mut page = link(path);
        page["@odata.type"] = format!("#{of}Collection.{of}Collection").into();
        page["Name"] = format!("{of} collection").into();
        page["Members"] = json!([]);
        self.0.insert(path.to_owned(), page);
    }

    /// `schema` is a name with its version. The page joins the collection above it, if any.
    pub(in crate::redfish) fn add(&mut self, path: &str, schema: &str, mut page: Value) {
        let (parent, id) = path.rsplit_once('/').unwrap_or_default();
        let (name, _) = schema.split_once('.').unwrap_or_default();
        page["@odata.id"] = format!("{ROOT}{path}").into();
        page["@odata.type"] = format!("#{schema}.{name}").into();
        page["Id"] = id.into();
        if page["Name"].is_null() {
            page["Name"] = format!("{name} {id}").into();
        }
        self.0.insert(path.to_owned(), page);
        if let Some(Value::Array(all)) = self.0.get_mut(parent).and_then(|it| it.get_mut("Members"))
        {
            all.push(link(path));
        }
    }
}
