//! PostgreSQL for AFS: sessions, catalog, plans and local forks.
