SELECT sum(cents) FROM purchase WHERE customer_id = 7;
