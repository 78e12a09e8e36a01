SELECT id FROM purchase WHERE status = 'open' AND placed_on = '2025-03-01';
