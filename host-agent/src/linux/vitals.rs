//! A drive's wear and heat, and how full a mount is. Either can hang, so a child reads them.

use std::time::Duration;

use laneyard_api::agent::Vital;

use super::Host;
use crate::Patient;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(10));

impl Host {
    pub(super) fn examine(&self, patient: &Patient) -> Option<Vital> {
        let runner = self.tools.runner(None).ok()?;
        let under_root = |path: &str| self.root.join(path.trim_start_matches('/'));
        match patient {
            Patient::Drive(disk) => {
                let mut nvme = runner.command("nvme");
                nvme.arg("smart-log").arg(under_root(disk)).arg("--raw-binary");
                from_smart_log(&runner.run(&mut nvme, PATIENCE).ok()?)
            }
            Patient::Mount(point) => {
                let mut stat = runner.command("stat");
                stat.args(["-f", "-c", "%S %b %a"]).arg(under_root(point.as_str()));
                let said = String::from_utf8(runner.run(&mut stat, PATIENCE).ok()?).ok()?;
                let mut numbers = said.split_whitespace().map(|it| it.parse::<u64>().ok());
                let [block, size, free] = [numbers.next()??, numbers.next()??, numbers.next()??];
                Some(Vital::Mount {
                    size_bytes: block.checked_mul(size)?,
                    free_bytes: block.checked_mul(free)?,
                })
            }
        }
    }
}

/// The SMART log page of the NVMe base specification.
fn from_smart_log(page: &[u8]) -> Option<Vital> {
    let &[warnings, low, high, _spare, _threshold, worn_percent] = page.first_chunk()?;
    Some(Vital::Drive {
        worn_percent,
        kelvin: u16::from_le_bytes([low, high]),
        has_warning: warnings != 0,
    })
}
