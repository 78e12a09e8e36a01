//! Parsing and fingerprinting so many statements, and one statement with a list of so many values.

use afs_core::Engine;
use afs_sql::{fingerprint, parse};
use criterion::Criterion;

use crate::at_two_sizes;

pub(crate) fn run(criterion: &mut Criterion) {
    let parsed = |sql: &str| parse(sql, Engine::PostgreSql).unwrap();
    at_two_sizes(criterion, "sql/parse", 100, workload, |all| {
        all.iter().map(|sql| parsed(sql).len()).sum::<usize>()
    });
    at_two_sizes(criterion, "sql/parse_list", 1000, long_list, |sql| parsed(sql));
    at_two_sizes(criterion, "sql/fingerprint", 100, workload, |all| {
        all.iter().map(|sql| fingerprint(sql)).collect::<Vec<_>>()
    });
    at_two_sizes(criterion, "sql/fingerprint_list", 1000, long_list, |sql| fingerprint(sql));
}

pub(crate) fn workload(count: usize) -> Vec<String> {
    (0..count).map(statement).collect()
}

/// What an ORM sends, two writes and two reports, in turn.
fn statement(n: usize) -> String {
    match n % 5 {
        0 => format!(
            r#"SELECT "ticket"."id", "ticket"."subject", "ticket"."opened_at", "agent"."name" FROM "ticket"
               LEFT OUTER JOIN "agent" ON ("ticket"."agent_id" = "agent"."id")
               WHERE ("ticket"."team_id" = {n} AND "ticket"."state" IN ('open', 'waiting'))
               ORDER BY "ticket"."opened_at" DESC LIMIT 25 /* view='inbox' */"#
        ),
        1 => format!("UPDATE ticket SET state = 'closed', closed_at = now() WHERE id = {n} RETURNING id"),
        2 => format!(
            "INSERT INTO reading (sensor_id, taken_at, value) VALUES ({n}, $1, -3.5), ({n}, $2, 18.25)
             ON CONFLICT (sensor_id, taken_at) DO UPDATE SET value = excluded.value"
        ),
        3 => format!(
            "WITH monthly AS (
               SELECT customer_id, date_trunc('month', placed_at) AS placed_in, sum(total) AS spent
               FROM purchase WHERE placed_at >= DATE '2024-01-01' - INTERVAL '{n} days' GROUP BY 1, 2
             )
             SELECT c.region, m.placed_in, m.spent, rank() OVER (PARTITION BY c.region ORDER BY m.spent DESC)
             FROM monthly m JOIN customer c ON c.id = m.customer_id
             WHERE m.spent > (SELECT avg(spent) FROM monthly) ORDER BY 1, 2"
        ),
        _ => format!(
            "SELECT p.name, count(*) FILTER (WHERE r.stars >= 4),
               CASE WHEN p.stock = 0 THEN 'none' WHEN p.stock < {n} THEN 'low' ELSE 'enough' END
             FROM product p JOIN review r ON r.product_id = p.id
             WHERE p.details ->> 'colour' = 'green' AND p.price::numeric BETWEEN 10 AND 99.5
               AND NOT EXISTS (SELECT 1 FROM recall x WHERE x.product_id = p.id)
             GROUP BY p.id HAVING count(*) > 3"
        ),
    }
}

/// An ORM fetching the children of many rows at once.
fn long_list(values: usize) -> String {
    let ids: Vec<String> = (0..values).map(|n| (100_000 + 7 * n).to_string()).collect();
    format!("SELECT id, ticket_id, body FROM message WHERE ticket_id IN ({}) ORDER BY id", ids.join(", "))
}
