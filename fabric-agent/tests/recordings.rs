//! Each file in `recordings/`, made by `probe --record`, must be read as its `found` says. To turn a
//! bug report into a test, add its recording and correct `found`.

use std::fs;

use laneyard_fabric_agent::probe::{Probe, Recording};

#[tokio::test]
async fn every_recording_is_read_as_it_should_be() {
    let files: Vec<_> =
        fs::read_dir("tests/recordings").unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let recording: Recording = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let replayed = Probe::replay(&recording).await.unwrap().recording;
        assert_eq!(replayed.found, recording.found, "{}", file.display());
    }
}
