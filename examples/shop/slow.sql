SELECT id, placed_on, cents FROM purchase WHERE customer_id = 42;
