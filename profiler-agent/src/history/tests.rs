use super::slice::{Row, Slice, Stretch};
use super::tree::Function;
use super::*;

const SECOND: u64 = 1000;
const START: u64 = 1_800_000_000 * SECOND;
const SAMPLES: u64 = 100;

/// A second in which two services run `main`, random calls and `work`.
fn second(number: u64, period: u64, random: &mut fastrand::Rng) -> Store {
    let start = START + number * SECOND;
    let mut store = Store { span: start..start + SECOND, ..Store::default() };
    let rows = (0..SAMPLES).map(|sample| {
        let service = if sample % 4 == 0 { "cart" } else { "shop" };
        let pid = random.u16(..).to_string();
        let source = store.sources.add([service, "", service, &pid, "worker", "", ""]);
        let turns = (0..20).map(|_| if random.bool() { "left" } else { "right" });
        let calls = [service, "main"].into_iter().chain(turns).chain(["work"]);
        let node = calls.fold(ROOT, |node, name| {
            let function = store.tree.add_function(Function { name, module: "", kind: Kind::Mark });
            store.tree.child(node, function)
        });
        Row { source, node, count: 1 }
    });
    let rows = rows.collect();
    let stretch = Stretch { start, end: start + SECOND, sample_type: <_>::default(), period };
    store.slices.push(Slice::new(stretch, rows, &store.tree));
    store
}

fn filled(seconds: u64, length: u64, bytes: usize, period: fn(u64) -> u64) -> Store {
    let mut retention = Retention::new(Duration::from_secs(length), bytes);
    let (mut store, mut random) = (Store::default(), fastrand::Rng::with_seed(8));
    for number in 0..seconds {
        retention.add(&mut store, second(number, period(number), &mut random));
        assert!(store.bytes() < bytes * 3 / 4, "{} bytes", store.bytes());
    }
    store
}

/// Of the nodes that call a function.
fn sum(graph: &Graph, weights: &[u64], name: &str) -> u64 {
    let nodes = graph.tree.nodes().iter().zip(weights);
    nodes.filter(|(node, _)| graph.tree.function(node.function).name == name).map(|(_, w)| w).sum()
}

#[test]
fn a_full_store_gives_up_detail_and_keeps_its_sums() {
    let store = filled(1800, 3600, 1 << 20, |number| if number < 900 { 10_000 } else { 30_000 });
    assert!(store.slices.len() < 900 && store.tree.nodes().iter().any(|n| n.function == RARE));
    let whole = 900 * SAMPLES * (10_000 + 30_000);
    let cart = Filter([Some("cart".into()), None, None, None, None, None]);
    for (filter, keep, expected) in [(<_>::default(), GRAPH_NODES, whole), (cart, 50, whole / 4)] {
        let graph = store.graph(&Query { filter, ..Query::default() }, keep);
        let totals = graph.tree.totals(&graph.weights);
        assert_eq!([totals[0], sum(&graph, &totals, "main")], [expected; 2]);
        assert_eq!(sum(&graph, &graph.weights, "work"), expected);
        assert_eq!((graph.from, graph.to), (START, START + 1800 * SECOND));
    }
    let latest = store.graph(&Query { last: Some(3 * SECOND), ..Query::default() }, GRAPH_NODES);
    assert_eq!(latest.samples, 3 * SAMPLES);
}

#[test]
fn old_samples_go_and_give_their_memory_back() {
    let store = filled(300, 10, 32 << 20, |_| 10_000);
    let graph = store.graph(&Query::default(), GRAPH_NODES);
    assert_eq!((graph.samples, graph.from), (10 * SAMPLES, START + 290 * SECOND));
    assert!(store.tree.nodes().len() < 3 * graph.tree.nodes().len());
}

#[test]
fn the_oldest_samples_are_dropped_last_of_all() {
    // Slices with different periods cannot be merged.
    let store = filled(2000, 3600, 400 << 10, |number| 10_000 + number);
    let graph = store.graph(&Query::default(), GRAPH_NODES);
    assert!(graph.from > START && graph.samples > 0);
    assert_eq!(graph.samples, (graph.to - graph.from) / SECOND * SAMPLES);
}

#[test]
fn a_wall_clock_that_is_set_back_leaves_nothing_in_the_future() {
    let mut store = filled(20, 3600, 32 << 20, |_| 10_000);
    let window = second(5, 10_000, &mut fastrand::Rng::with_seed(1));
    Retention::new(Duration::from_secs(3600), 32 << 20).add(&mut store, window);
    let graph = store.graph(&Query::default(), GRAPH_NODES);
    assert_eq!((graph.samples, graph.to), (7 * SAMPLES, START + 6 * SECOND));
}

#[test]
fn a_container_is_chosen_by_name_or_id() {
    let labels = ["", "shop/cart-7d9/app", "", "", "", "", "c0ffee00c0ffee00c0ffee00"];
    let accepts =
        |value: &str| Filter([None, Some(value.into()), None, None, None, None]).accepts(labels);
    assert!(["shop/cart-7d9/app", "app", "c0ffee00c0ff", labels[6]].into_iter().all(accepts));
    assert!(!["shop", "c0", ""].into_iter().any(accepts));
}
