//! Tensors between workers, over loopback TCP.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use steptrace::Name;

use crate::fault::Plan;
use crate::tensor::Tensor;

pub fn device(rank: usize) -> String {
    format!("/job:worker/replica:0/task:{rank}/device:CPU:0")
}

struct Link {
    outgoing: Mutex<TcpStream>,
    incoming: Mutex<mpsc::Receiver<Tensor>>,
}

/// A link to every other worker. Each one delivers its tensors in order.
pub struct Network {
    pub rank: usize,
    /// Interned once, so that a transfer records a number in place of the text.
    devices: Vec<Name>,
    links: Vec<Option<Link>>,
    timeout: Duration,
}

fn read_tensor(stream: &mut impl Read) -> io::Result<Tensor> {
    let mut word = || {
        let mut bytes = [0; 4];
        stream.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
    };
    let shape = [word()? as usize, word()? as usize];
    let values = (0..shape[0] * shape[1]).map(|_| word().map(f32::from_bits)).collect::<io::Result<_>>()?;
    Ok(Tensor { shape, values })
}

impl Network {
    /// Connects to the workers of lower rank, and accepts the others.
    pub fn connect(
        rank: usize,
        listener: &TcpListener,
        ports: &[u16],
        timeout: Duration,
        faults: &Arc<Plan>,
    ) -> Result<Self> {
        let mut links: Vec<_> = ports.iter().map(|_| None).collect();
        for (index, &port) in ports.iter().enumerate().filter(|(index, _)| *index != rank) {
            let mut peer = [index as u8];
            let mut stream =
                if index < rank { TcpStream::connect((Ipv4Addr::LOCALHOST, port))? } else { listener.accept()?.0 };
            if index < rank { stream.write_all(&[rank as u8]) } else { stream.read_exact(&mut peer) }?;
            stream.set_nodelay(true)?;

            // A thread drains each link, so that two workers who send to each other never block.
            let (peer, faults) = (usize::from(peer[0]), Arc::clone(faults));
            let (mut reader, (arrived, incoming)) = (BufReader::new(stream.try_clone()?), mpsc::channel());
            std::thread::spawn(move || {
                while let Ok(tensor) = read_tensor(&mut reader) {
                    faults.on_link(peer);
                    let _ = arrived.send(tensor);
                }
            });
            *links.get_mut(peer).context("a stranger connected")? =
                Some(Link { outgoing: stream.into(), incoming: incoming.into() });
        }
        let devices = (0..ports.len()).map(|rank| Name::new(&device(rank))).collect();
        Ok(Self { rank, devices, links, timeout })
    }

    pub fn size(&self) -> usize {
        self.links.len()
    }

    fn link(&self, peer: usize) -> &Link {
        self.links[peer].as_ref().expect("a worker does not send to itself")
    }

    /// `name` and `id` are the same on both sides, and together unique within the step.
    pub fn send(&self, name: &str, id: u64, to: usize, tensor: &Tensor) {
        let words =
            tensor.shape.iter().map(|&length| length as u32).chain(tensor.values.iter().map(|value| value.to_bits()));
        let frame: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
        let mut stream = self.link(to).outgoing.lock().expect("no sender panics");
        // Before the write, so that nothing seems to arrive before it left.
        steptrace::sent!(name, from: self.devices[self.rank], to: self.devices[to], id: id, bytes: tensor.bytes());
        // If the peer is gone, the next receive from it says so.
        let _ = stream.write_all(&frame);
    }

    pub fn receive(&self, name: &str, id: u64, from: usize) -> Result<Tensor> {
        let transfer = steptrace::transfer!(name, from: self.devices[from], to: self.devices[self.rank], id: id);
        let incoming = self.link(from).incoming.lock().expect("no receiver panics");
        let tensor = incoming.recv_timeout(self.timeout).map_err(|error| {
            let reason = if error == mpsc::RecvTimeoutError::Timeout { "timed out" } else { "connection closed" };
            transfer.fail(reason);
            anyhow!("receiving {name} from worker {from}: {reason}")
        })?;
        transfer.bytes(tensor.bytes());
        Ok(tensor)
    }
}
