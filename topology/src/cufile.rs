//! Reading and writing cufile.json, the settings of NVIDIA's libcufile.

use json_comments::CommentSettings;
use laneyard_api::limits::DOCUMENT_BYTES;
use laneyard_api::machine::CufileSettings;
use serde_json::{Value, json};

/// Reads it as libcufile does: with `//` and `/* */` comments, but no stray commas.
pub fn read_cufile_json(bytes: &[u8]) -> CufileSettings {
    let faulty = |why: String| CufileSettings { fault: Some(why), ..CufileSettings::default() };
    if bytes.len() > DOCUMENT_BYTES {
        return faulty(format!("it is longer than {DOCUMENT_BYTES} bytes"));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let file: Value =
        match serde_json::from_reader(CommentSettings::c_style().strip_comments(bytes)) {
            Ok(file) => file,
            Err(error) => return faulty(error.to_string()),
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
    }
}
