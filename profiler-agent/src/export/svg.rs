//! A flame graph as SVG, with its root at the top.

use crate::history::{Graph, ROOT};
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

/// With more nodes, browsers take seconds to draw it.
pub const NODES: usize = 8000;

const ROW: usize = 18;
const HEAD: usize = 36;
const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1c2028; pointer-events: none } \
    #title { font-size: 14px } .frame { cursor: pointer } .frame rect { stroke: #fff }";
const SCRIPT: &str = include_str!("svg_zoom.js");

/// Its names have no control characters, but XML forbids two more.
fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

struct Frame {
    node: u32,
    depth: usize,
    /// The weight to its left.
    start: u64,
}

/// Callees stand in the order of their names.
fn lay_out(graph: &Graph, totals: &[u64]) -> Vec<Frame> {
    let nodes = graph.tree.nodes();
    let mut order: Vec<_> = (1..nodes.len()).filter(|node| totals[*node] > 0).collect();
    order.sort_by_key(|id| (nodes[*id].parent, graph.tree.function(nodes[*id].function).name));
    let mut frames = vec![Frame { node: ROOT, depth: 0, start: 0 }];
    // For each node, its depth and where its next callee starts. Callers come first in the order.
    let mut places = vec![(0, 0); nodes.len()];
    for node in order {
        let (depth, start) = places[nodes[node].parent as usize];
        places[nodes[node].parent as usize].1 += totals[node];
        places[node] = (depth + 1, start);
        frames.push(Frame { node: node as u32, depth: depth + 1, start });
    }
    frames
}

pub fn write(graph: &Graph, mut to: impl Write) -> io::Result<()> {
    let totals = graph.tree.totals(&graph.weights);
    let frames = lay_out(graph, &totals);
    let height = HEAD + ROW * (2 + frames.iter().map(|frame| frame.depth).max().unwrap_or(0));
    let measure = graph.measure;
    let samples = measure.is_periodic().then(|| format!(", {} samples", graph.samples));
    let percent = |time: u64| 100.0 * time as f64 / totals[0].max(1) as f64;
    writeln!(
        to,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%\" height=\"{height}\">\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text id=\"title\" x=\"6\" y=\"23\">{} of {} in {:.1} s from {}{}</text>",
        measure.amount(totals[0], 2),
        measure.title,
        Duration::from_millis(graph.to - graph.from).as_secs_f64(),
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(graph.from)),
        samples.unwrap_or_default()
    )?;
    for Frame { node, depth, start } in frames {
        let function = graph.tree.function(graph.tree.nodes()[node as usize].function);
        let (name, style) = (escaped(function.name), function.kind.style());
        let (time, lightness) = (totals[node as usize], 70 + crc32fast::hash(name.as_bytes()) % 12);
        writeln!(
            to,
            "<svg class=\"frame\" x=\"{x:.5}%\" y=\"{y}\" width=\"{share:.5}%\" height=\"{ROW}\">\
             <title>{name} ({kind}, {amount}, {share:.2}%)</title>\
             <rect width=\"100%\" height=\"100%\" fill=\"hsl({hue},{saturation}%,{lightness}%)\"/>\
             <text x=\"4\" y=\"13\">{name}</text></svg>",
            x = percent(start),
            y = HEAD + ROW * depth,
            share = percent(time),
            amount = measure.amount(time, 3),
            kind = style.name,
            hue = style.hue,
            saturation = style.saturation,
        )?;
    }
    writeln!(to, "<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>")
}
