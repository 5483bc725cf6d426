/*
 * A fork inherits no page table entry for a file's pages, so it faults its code in again and frees
 * the entries as it ends. It does inherit an anonymous huge page, for the price of one entry.
 */
#pragma once

/* Moves its busy machine code there, with no other thread running. Needs Linux 6.1 to succeed. */
void huge_pages_take_code(void);
