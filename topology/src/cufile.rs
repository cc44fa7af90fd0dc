//! Reading and writing cufile.json, the settings of NVIDIA's libcufile.

use json_comments::CommentSettings;
use laneyard_api::limits::DOCUMENT_BYTES;
use laneyard_api::machine::CufileSettings;
use serde_json::{Value, json};

/// As libcufile reads it: with `//` and `/* */` comments, but no stray commas and no BOM.
fn parse(bytes: &[u8]) -> Result<Value, String> {
    if bytes.len() > DOCUMENT_BYTES {
        return Err(format!("it is longer than {DOCUMENT_BYTES} bytes"));
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        return Err("it starts with a byte order mark".to_owned());
    }
    let file = serde_json::from_reader(CommentSettings::c_style().strip_comments(bytes));
    let file: Value = file.map_err(|error| error.to_string())?;
    let has_shape = file.is_object() && file.get("properties").is_none_or(Value::is_object);
    has_shape.then_some(file).ok_or_else(|| "it, or its `properties`, is not an object".to_owned())
}

pub fn read_cufile_json(bytes: &[u8]) -> CufileSettings {
    let file = match parse(bytes) {
        Ok(file) => file,
        Err(why) => return CufileSettings { fault: Some(why), ..CufileSettings::default() },
    };
    let texts = |list: &Value| -> Vec<String> {
        list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    };
    let denied = ["drivers", "devices", "mounts", "filesystems"]
        .map(|kind| (kind.to_owned(), texts(&file["denylist"][kind])));
    let file_systems = file["fs"].as_object().into_iter().flat_map(|all| all.values());
    CufileSettings {
        fault: None,
        force_compat_mode: file["properties"]["force_compat_mode"] == true,
        use_p2pdma: file["properties"]["use_pci_p2pdma"] == true,
        use_p2pdma_for_nvme: file["block"]["nvme"]["use_pci_p2pdma"] == true,
        denied: denied.into_iter().filter(|(_, entries)| !entries.is_empty()).collect(),
        has_rdma_addresses: (file_systems.chain([&file["properties"]]))
            .any(|section| !texts(&section["rdma_dev_addr_list"]).is_empty()),
    }
}

/// The keys that switch the p2pdma route on or off.
pub(crate) fn p2pdma_keys(everywhere: bool, for_nvme: bool) -> Value {
    json!({
        "properties": { "use_pci_p2pdma": everywhere },
        "block": { "nvme": { "use_pci_p2pdma": for_nvme } },
    })
}

/// A file with these settings and nothing else of the one that they came from.
pub(crate) fn write_cufile_json(settings: &CufileSettings) -> String {
    if settings.fault.is_some() {
        return "The machine's own file was not valid.\n".to_owned();
    }
    let mut file = p2pdma_keys(settings.use_p2pdma, settings.use_p2pdma_for_nvme);
    let addresses = Vec::from_iter(settings.has_rdma_addresses.then_some("withheld"));
    file["properties"]["force_compat_mode"] = settings.force_compat_mode.into();
    file["properties"]["rdma_dev_addr_list"] = json!(addresses);
    file["denylist"] = json!(settings.denied);
    format!("{file:#}\n")
}

/// The same file, but with the fallback forbidden and only errors logged.
pub fn without_fallback(bytes: &[u8]) -> Result<String, String> {
    let mut file = parse(bytes)?;
    file["properties"]["allow_compat_mode"] = false.into();
    file["properties"]["force_compat_mode"] = false.into();
    file["logging"] = json!({ "level": "ERROR" });
    Ok(format!("{file:#}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_read_and_stray_commas_are_not() {
        let file = br#"{ // "force_compat_mode": true
            "properties": { /* on */ "use_pci_p2pdma": true, "rdma_dev_addr_list": [] },
            "denylist": { "mounts": ["/a//b"], "drivers": [] } }"#;
        let denied = [("mounts".to_owned(), vec!["/a//b".to_owned()])].into();
        let expected = CufileSettings { use_p2pdma: true, denied, ..CufileSettings::default() };
        assert_eq!(read_cufile_json(file), expected);
        let fault = read_cufile_json(b"{\n\"properties\": {},\n}").fault.unwrap();
        assert_eq!(fault, "trailing comma at line 3 column 1");
        assert!(read_cufile_json("\u{feff}{}".as_bytes()).fault.is_some());
    }
}
