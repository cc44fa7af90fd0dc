//! Every exchange recorded from CSE, opencis and QEMU: the request is made from its stated values
//! and compared byte for byte, and the reply is decoded and compared with its stated values.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cxl::codec::capacity::{Extent, GetDcdInfo};
use crate::cxl::codec::component::{ClearEvents, GetBackground, GetEvents, Identify};
use crate::cxl::codec::memory::{GetAllocations, GetLdInfo, SetAllocations};
use crate::cxl::codec::message::{self, Call, Message, Response, Target};
use crate::cxl::codec::switch::{
    Bind, GetPorts, GetVirtualSwitch, IdentifySwitch, Removal, Unbind, Vppb,
};
use crate::cxl::codec::{Code, Command, Fields};
use crate::cxl::transport::stream::Cut;
use crate::cxl::transport::{cse, opencis};

type Decoder = Box<dyn Fn(&[u8]) -> Result<Value, String>>;

fn int<T: TryFrom<u64>>(value: &Value) -> T {
    value.as_u64().and_then(|it| it.try_into().ok()).unwrap_or_else(|| panic!("{value}"))
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn opcode(value: &Value) -> u16 {
    u16::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap()
}

fn codec<C: Command + 'static>(
    command: C,
    show: impl Fn(C::Reply) -> Value + 'static,
) -> (u16, Vec<u8>, Decoder) {
    (C::OPCODE, command.encode(), Box::new(move |it| command.decode(Fields(it)).map(&show)))
}

fn nothing((): ()) -> Value {
    json!({})
}

fn extent(it: Extent) -> Value {
    let tag = hex::encode(it.tag.map_or([0; 16], |tag| tag.0));
    json!({"dpa": it.span.offset, "length": it.span.size, "tag": tag, "shared_seq": it.sequence})
}

fn switch_command(code: u16, given: &Value) -> Option<(u16, Vec<u8>, Decoder)> {
    let byte = |key: &str| int::<u8>(&given[key]);
    Some(match code {
        0x5100 => codec(IdentifySwitch, |it| {
            json!({"ingress_port": it.ingress_port, "ports": it.port_count,
                "vcs_count": it.vcs_count, "active_ports": it.ports,
                "active_vcs": it.virtual_switches, "total_vppbs": it.vppbs,
                "bound_vppbs": it.bound_vppbs, "hdm_decoders": it.decoders})
        }),
        0x5101 => {
            let ids: Vec<u8> = given["ports"].as_array()?.iter().map(int).collect();
            codec(GetPorts(ids.leak()), |ports| {
                let each = ports.iter().map(|it| {
                    json!({"port": it.id, "config_state": it.duty as u8, "device_mode": it.mode,
                        "device_type": it.attached as u8, "supported_modes": it.supported_modes,
                        "max_width": it.max_lanes, "width": it.lanes,
                        "speeds_vector": it.supported_generations, "max_speed": it.max_generation,
                        "speed": it.generation, "ltssm": it.ltssm, "first_lane": it.first_lane,
                        "link_flags": it.link_flags, "ld_count": it.max_lds})
                });
                json!({"count": ports.len(), "ports": each.collect::<Value>()})
            })
        }
        0x5200 => {
            let (vcs, first, limit) = (int(&given["vcs"][0]), byte("start_vppb"), byte("limit"));
            codec(GetVirtualSwitch { vcs, first, limit }, |it| {
                let vppbs = it.vppbs.iter().map(|vppb| match *vppb {
                    Vppb::Unbound => json!({"status": 0, "port": 0, "ld": 0}),
                    Vppb::Changing => json!({"status": 1, "port": 0, "ld": 0}),
                    Vppb::Bound { port, ld: None } => json!({"status": 2, "port": port, "ld": 0}),
                    Vppb::Bound { port, ld } => json!({"status": 3, "port": port, "ld": ld}),
                });
                json!({"count": 1, "unparsed_bytes": 0, "vcs": [{"vcs": it.id,
                    "state": u8::from(it.is_enabled), "usp": it.upstream,
                    "vppb_count": it.vppb_count, "vppbs": vppbs.collect::<Value>()}]})
            })
        }
        0x5201 => {
            let ld = (given["ld"] != 0xffff).then(|| byte("ld"));
            codec(Bind { vcs: byte("vcs"), vppb: byte("vppb"), port: byte("port"), ld }, nothing)
        }
        0x5202 => {
            let removal = [Removal::LinkDown, Removal::Managed][int::<usize>(&given["option"])];
            codec(Unbind { vcs: byte("vcs"), vppb: byte("vppb"), removal }, nothing)
        }
        _ => return None,
    })
}

/// Only a host sends these, so the driver has no codec for them. They share its extents' layout.
fn host_command(code: u16, given: &Value) -> (u16, Vec<u8>, Decoder) {
    let wide = |key: &str| int::<u64>(&given[key]);
    let (request, decoder): (_, Decoder) = match code {
        0x4800 => {
            let decoder = |reply: &[u8]| {
                let reply = Fields(reply);
                let list = reply.list(8, reply.u8(1)?.into(), 40, |it| {
                    Ok(json!({"base": it.u64(0)?, "decode_length_256MiB": it.u64(8)?,
                        "length": it.u64(16)?, "block_size": it.u64(24)?, "dsmad": it.u32(32)?,
                        "flags": it.u8(36)?}))
                })?;
                let counts = reply.list(8 + 40 * list.len(), 4, 4, |it| it.u32(0))?;
                Ok(json!({"regions": reply.u8(0)?, "returned": list.len(), "list": list,
                    "extents_supported": counts[0], "extents_available": counts[1],
                    "tags_supported": counts[2], "tags_available": counts[3]}))
            };
            (vec![int(&given["count"]), int(&given["start"])], Box::new(decoder))
        }
        0x4801 => {
            let decoder = |reply: &[u8]| {
                let reply = Fields(reply);
                let list = reply.list(16, reply.u32(0)? as usize, Extent::BYTES, Extent::decode)?;
                Ok(json!({"returned": list.len(), "total": reply.u32(4)?,
                    "generation": reply.u32(8)?,
                    "extents": list.into_iter().map(extent).collect::<Value>()}))
            };
            ((wide("count") | wide("start") << 32).to_le_bytes().to_vec(), Box::new(decoder))
        }
        0x4802 | 0x4803 => {
            let words = [wide("count") | wide("flags") << 32, wide("dpa"), wide("length"), 0];
            (words.map(u64::to_le_bytes).concat(), Box::new(|_| Ok(json!({}))))
        }
        _ => panic!("no codec has the opcode {code:#06x}"),
    };
    (code, request, decoder)
}

fn command(code: u16, given: &Value) -> (u16, Vec<u8>, Decoder) {
    let byte = |key: &str| int::<u8>(&given[key]);
    match code {
        0x0001 => codec(Identify, |it| {
            json!({"vendor": it.vendor, "device": it.device, "subsys_vendor": it.subsystem_vendor,
                "subsys": it.subsystem, "serial": format!("{:#018x}", it.serial),
                "max_msg_size_log2": it.message_bytes_log2, "component_type": it.component_type})
        }),
        0x0002 => codec(GetBackground, |it| {
            json!({"running": u8::from(it.is_running), "percent": it.percent,
                "opcode": format!("{:#06x}", it.opcode), "return_code": it.code.0})
        }),
        0x0100 => codec(GetEvents { log: byte("log") }, |events| {
            let records = events.records.iter().map(|event| {
                let it = event.capacity.as_ref().unwrap();
                json!({"uuid": hex::encode(event.kind), "length": event.length,
                    "handle": event.handle, "dc_type": it.action, "validity": it.validity,
                    "host": it.host, "region": it.region, "dc_flags": it.flags,
                    "extent": extent(it.extent)})
            });
            let flags = u8::from(events.has_overflowed) | u8::from(events.has_more) << 1;
            json!({"flags": flags, "records": records.collect::<Value>()})
        }),
        0x0101 => {
            codec(ClearEvents { log: byte("log"), handles: vec![int(&given["handle"])] }, nothing)
        }
        0x5400 => codec(
            GetLdInfo,
            |it| json!({"memory_size": it.bytes, "ld_count": it.count, "qos": it.qos}),
        ),
        0x5401 => {
            let first = byte("start_ld");
            codec(GetAllocations { first, limit: byte("limit") }, move |it| {
                json!({"ld_count": it.ld_count, "granularity": it.unit_bytes.ilog2() - 28,
                    "start_ld": first, "list_length": it.list.len(), "range1_range2": it.list})
            })
        }
        0x5402 => {
            let (first, list) = (byte("start_ld"), given["range1_range2"].clone());
            codec(
                SetAllocations { first, list: serde_json::from_value(list).unwrap() },
                move |it| json!({"count": it.len(), "start_ld": first, "range1_range2": it}),
            )
        }
        0x5600 => codec(GetDcdInfo, |it| json!({"hosts": it.hosts})),
        _ => switch_command(code, given).unwrap_or_else(|| host_command(code, given)),
    }
}

/// The call inside a request's tunnels, with the first tag in them.
fn stated_call(mut code: u16, mut given: &Value) -> (Call, u8, Decoder) {
    let (mut route, mut tags) = (Vec::new(), Vec::new());
    while code == 0x5300 {
        route.push(int(&given["port_or_ld"]));
        tags.push(int(&given["inner"]["header"]["tag"]));
        (code, given) = (opcode(&given["inner"]["header"]["opcode"]), &given["inner"]["payload"]);
    }
    let target = match route[..] {
        [] => Target::Switch,
        [port] => Target::Device { port },
        [port, ld, ..] => Target::Logical { port, ld },
    };
    let (opcode, payload, decoder) = command(code, given);
    (Call { target, opcode, payload }, tags.first().copied().unwrap_or(0), decoder)
}

/// A stated payload of null means that the reply must be rejected.
fn check_reply(found: &Response, decoder: &Decoder, code: &Value, stated: &Value) {
    let (mut code, mut stated) = (code, stated);
    while let Some(inner) = stated.get("inner") {
        (code, stated) = (&inner["header"]["return_code"], &inner["payload"]);
    }
    assert_eq!(found.code.0, int::<u16>(code));
    let decoded = match found.code {
        Code::SUCCESS => decoder(&found.payload).unwrap_or(Value::Null),
        _ if found.payload.is_empty() => json!({}),
        _ => panic!("a failure has a payload"),
    };
    assert_eq!(decoded, *stated);
}

fn check_header(it: &Message, stated: &Value) {
    let found = json!({"category": u8::from(it.is_response), "tag": it.tag,
        "opcode": format!("{:#06x}", it.opcode), "payload_length": it.payload.len(),
        "background": u8::from(it.is_background), "return_code": it.code.0});
    assert_eq!(found, *stated);
}

/// The message that makes up all of a stated frame, and no less of it.
fn whole(stated: &Value, cut: fn(&[u8]) -> Cut<Message>) -> Message {
    let wire = bytes(&stated["wire_hex"]);
    assert_eq!(cut(&wire[..wire.len() - 1]), Ok(None));
    let (message, length) = cut(&wire).unwrap().unwrap();
    assert_eq!(length, wire.len());
    check_header(&message, &stated["header"]);
    message
}

/// Returns how many there are.
fn each_vector(source: &str, mut check: impl FnMut(&Value, &Value, &Value)) -> usize {
    let data = std::env::var_os("LANEYARD_TEST_DATA").expect("LANEYARD_TEST_DATA is not set");
    let path = PathBuf::from(data).join("vectors/cxl-fmapi.json");
    let text = std::fs::read(&path).unwrap_or_else(|why| panic!("{}: {why}", path.display()));
    let file: Value = serde_json::from_slice(&text).unwrap();
    let sets = file["sets"].as_array().unwrap();
    assert_eq!(sets.len(), 3, "each set needs a test");
    let set = sets.iter().find(|it| it["source"].as_str().unwrap().starts_with(source)).unwrap();
    let vectors = set["vectors"].as_array().unwrap();
    for vector in vectors {
        println!("{}", vector["name"]);
        check(vector, &vector["request"], &vector["response"]);
    }
    vectors.len()
}

#[test]
#[ignore = "run by scripts/lab drivers"]
fn the_codec_matches_cse() {
    let (mut framer, mut avoided, mut rejected) = (cse::Framer::default(), 0, 0);
    let count = each_vector("JackrabbitLabs/cse", |_, request, reply| {
        let (call, _, decoder) =
            stated_call(opcode(&request["header"]["opcode"]), &request["payload"]);
        let tag = int(&request["header"]["tag"]);
        avoided += usize::from(!cse::understands(&call));
        let found = cse::route(&call, |opcode, payload| {
            assert_eq!(message::request(tag, opcode, payload), bytes(&request["cci_hex"]));
            assert_eq!(framer.frame(tag, opcode, payload), bytes(&request["wire_hex"]));
            if reply.is_null() {
                assert!(!cse::understands(&call), "the driver would wait for this in vain");
                return Err("silence".to_owned().into());
            }
            if reply["payload"].is_null() {
                return Err(cse::cut(&bytes(&reply["wire_hex"])).unwrap_err().into());
            }
            Ok(whole(reply, cse::cut).answer_to(tag, opcode).unwrap())
        });
        match found {
            Ok(it) => {
                check_reply(&it, &decoder, &reply["header"]["return_code"], &reply["payload"])
            }
            Err(why) => {
                assert!(reply["payload"].is_null(), "{why:?}");
                rejected += 1;
            }
        }
    });
    // Avoided: a later page and an unknown opcode. Rejected: a short reply, and the silence.
    assert_eq!((count, avoided, rejected), (26, 2, 2));
}

#[test]
#[ignore = "run by scripts/lab drivers"]
fn the_codec_matches_opencis() {
    let mut notifications = 0;
    let count = each_vector("opencis", |vector, request, reply| {
        let (mut call, _, decoder) =
            stated_call(opcode(&request["header"]["opcode"]), &request["payload"]);
        if vector["name"].as_str().unwrap().contains("frame port 2") {
            call.target = Target::Device { port: 2 };
        }
        let tag = int(&request["header"]["tag"]);
        assert_eq!(opencis::frame(&call, tag), bytes(&request["wire_hex"]));
        for stated in vector["notifications_before_response"].as_array().unwrap() {
            let message = whole(stated, opencis::cut);
            assert_eq!(message.payload, bytes(&stated["payload_hex"]));
            assert_eq!(opencis::answer(message, 0, call.opcode), None);
            notifications += 1;
        }
        let found = opencis::answer(whole(reply, opencis::cut), tag, call.opcode).unwrap();
        check_reply(&found, &decoder, &reply["header"]["return_code"], &reply["payload"]);
    });
    assert_eq!((count, notifications), (21, 10));
}

#[test]
#[ignore = "run by scripts/lab drivers"]
fn the_codec_matches_qemu() {
    let count = each_vector("QEMU", |vector, request, reply| {
        let (call, tag, decoder) = stated_call(opcode(&vector["opcode"]), &request["payload"]);
        let found = call.route::<String>(tag, |code, payload| {
            assert_eq!(code, opcode(&vector["opcode"]));
            assert_eq!(payload, bytes(&request["payload_hex"]));
            let payload = bytes(&reply["payload_hex"]);
            Ok(Response { code: Code(int(&reply["return_code"])), payload })
        });
        check_reply(&found.unwrap(), &decoder, &reply["return_code"], &reply["payload"]);
    });
    assert_eq!(count, 20);
}
